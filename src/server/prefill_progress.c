#include "server/prefill_progress.h"

#include <strings.h>

#include "server/sse.h"

bool prefill_progress_is_wanted(const HttpExchange *exchange) {
    static const char *const agreements[] = {"1", "on", "true", "yes"};
    const char *value = http_header(exchange, "X-SwiftLM-Prefill-Progress");
    for (size_t i = 0; value && i < COUNT_OF(agreements); i++) {
        if (strcasecmp(value, agreements[i]) == 0) {
            return true;
        }
    }
    return false;
}

void prefill_progress_write(Buffer *out, JobProgress progress, double elapsed_seconds) {
    JsonWriter json = sse_begin_event(out, "prefill_progress");
    json_write_text(&json, "status", "processing");
    json_write_int(&json, "n_past", (int64_t)progress.done);
    json_write_int(&json, "n_prompt_tokens", (int64_t)progress.total);
    json_write_double(&json, "fraction", (double)progress.done / (double)progress.total);
    json_write_int(&json, "elapsed_seconds", (int64_t)elapsed_seconds);
    // For clients that ignore the event's name and read its data as a chunk.
    json_begin_array(&json, "choices");
    json_end_array(&json);
    sse_end_object(&json);
}
