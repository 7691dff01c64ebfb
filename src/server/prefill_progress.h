// SwiftLM's `prefill_progress` event. Strict clients refuse an event that they do not know, so a
// request must ask for it.
#pragma once

#include "engine/engine.h"
#include "server/http.h"

#define PREFILL_PROGRESS_SECONDS 2.0

bool prefill_progress_is_wanted(const HttpExchange *exchange);
void prefill_progress_write(Buffer *out, JobProgress progress, double elapsed_seconds);
