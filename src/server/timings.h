// The `timings` object of SwiftLM and llama.cpp.
#pragma once

#include "base/json_writer.h"
#include "chat/reply.h"

// Writes it as a member of an open object.
void timings_write(JsonWriter *json, const ReplyUsage *usage);

// 0 where no time has passed.
static inline double timings_rate(double count, double seconds) {
    return seconds > 0 ? count / seconds : 0;
}
