// What `apus bench --profile` adds to the report: each operation's time beside its roofline.
#pragma once

#include "base/json_writer.h"
#include "engine/benchmark.h"

void bench_profile_write(JsonWriter *writer, const PhaseResult *phase);
void bench_profile_print(const char *phase_name, const PhaseResult *phase);
