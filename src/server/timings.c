#include "server/timings.h"

#include <math.h>

static void write_real(JsonWriter *json, const char *key, double value) {
    json_write_double(json, key, round(value * 1000) / 1000);
}

static void write_phase(JsonWriter *json, const char *const keys[3], size_t tokens,
                        double seconds) {
    json_write_int(json, keys[0], (int64_t)tokens);
    write_real(json, keys[1], seconds * 1000);
    write_real(json, keys[2], timings_rate((double)tokens, seconds));
}

void timings_write(JsonWriter *json, const ReplyUsage *usage) {
    static const char *const predicted[] = {"predicted_n", "predicted_ms", "predicted_per_second"};
    static const char *const prompt[] = {"prompt_n", "prompt_ms", "prompt_per_second"};
    static const char *const decode[] = {"decode_n", "decode_ms", "decode_per_second"};
    size_t generated = usage->completion_tokens;
    json_begin_object(json, "timings");
    // As in SwiftLM, these include the prefill.
    write_phase(json, predicted, generated, usage->prefill_seconds + usage->completion_seconds);
    write_phase(json, prompt, usage->prompt_tokens - usage->cached_tokens, usage->prefill_seconds);
    // The first token is the prefill's.
    write_phase(json, decode, generated - (generated > 0), usage->completion_seconds);
    json_write_int(json, "cache_n", (int64_t)usage->cached_tokens);
    json_write_int(json, "draft_n", (int64_t)usage->draft_tokens);
    json_write_int(json, "draft_n_accepted", (int64_t)usage->accepted_draft_tokens);
    write_real(json, "queue_ms", usage->queue_seconds * 1000);
    json_end_object(json);
}
