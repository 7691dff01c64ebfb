#include "server/prometheus.h"

#include <inttypes.h>

#include "server/timings.h"

static void describe(Buffer *out, const char *name, const char *type, const char *help) {
    buffer_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void counter(Buffer *out, const char *name, uint64_t value, const char *help) {
    describe(out, name, "counter", help);
    buffer_printf(out, "%s %" PRIu64 "\n", name, value);
}

static void gauge(Buffer *out, const char *name, uint64_t value, const char *help) {
    describe(out, name, "gauge", help);
    buffer_printf(out, "%s %" PRIu64 "\n", name, value);
}

static void real_gauge(Buffer *out, const char *name, double value, const char *help) {
    describe(out, name, "gauge", help);
    buffer_printf(out, "%s %.3f\n", name, value);
}

static void histogram(Buffer *out, const char *name, const Histogram *values, const char *help) {
    describe(out, name, "histogram", help);
    uint64_t below = 0;
    for (size_t i = 0; i < HISTOGRAM_BOUNDS; i++) {
        below += values->counts[i];
        buffer_printf(out, "%s_bucket{le=\"%g\"} %" PRIu64 "\n", name, values->bounds[i], below);
    }
    buffer_printf(out, "%s_bucket{le=\"+Inf\"} %" PRIu64 "\n", name, values->count);
    buffer_printf(out, "%s_sum %.6f\n%s_count %" PRIu64 "\n", name, values->sum, name,
                  values->count);
}

static void write_swiftlm(Buffer *out, const Counts *counts, const PoolStatus *pool) {
    counter(out, "swiftlm_requests_total", pool->engine.jobs_begun, "Replies that were begun.");
    counter(out, "swiftlm_tokens_generated_total", counts->tokens,
            "Tokens of the replies that have ended.");
    gauge(out, "swiftlm_requests_active", counts_active(counts, &pool->engine),
          "Replies under way.");
    real_gauge(out, "swiftlm_tokens_per_second",
               timings_rate((double)counts->tokens, counts->working_seconds),
               "The mean rate of a reply, prefill included.");
    gauge(out, "swiftlm_memory_active_bytes", pool->memory, "RAM in use, as the limit counts it.");
    gauge(out, "swiftlm_memory_peak_bytes", pool->peak_memory, "The most RAM that was in use.");
    gauge(out, "swiftlm_memory_cache_bytes", pool->engine.cache_bytes,
          "Memory that the prompt cache holds.");
    real_gauge(out, "swiftlm_uptime_seconds", counts->uptime_seconds, "Time since the start.");
}

static void write_streaming(Buffer *out, Metrics *metrics, ExpertStats experts) {
    counter(out, "swiftlm_ssd_bytes_read_total", experts.bytes_read, "Bytes of experts read.");
    counter(out, "swiftlm_ssd_chunks_total", experts.misses, "Experts read.");
    real_gauge(out, "swiftlm_ssd_throughput_mbps",
               metrics_read_rate(metrics, experts.bytes_read) / MIB,
               "MiB of experts read a second, over the last 10 seconds or more.");
    real_gauge(out, "swiftlm_ssd_chunk_latency_ms",
               experts.misses ? (double)experts.miss_nanoseconds / 1e6 / (double)experts.misses : 0,
               "The mean time that a step spent on an expert that it had to read.");
}

static void write_apus(Buffer *out, const Counts *counts, const PoolStatus *pool) {
    const EngineStats *engine = &pool->engine;
    histogram(out, "apus_queue_seconds", &counts->queue_seconds, "Time until a reply was begun.");
    histogram(out, "apus_first_token_seconds", &counts->first_token_seconds,
              "Time until a reply's first token, the queue included.");
    histogram(out, "apus_decode_tokens_per_second", &counts->decode_rate,
              "The rate of one choice after its first token.");
    gauge(out, "apus_requests_queued", engine->queued + pool->waiting,
          "Requests that wait for their turn or their model.");
    gauge(out, "apus_requests_paused", engine->paused, "Replies that wait for memory.");
    counter(out, "apus_requests_refused_total", counts->refusals, "Requests that got an error.");
    counter(out, "apus_pauses_total", engine->pauses, "Times that a reply was paused.");
    counter(out, "apus_prompt_tokens_total", engine->prompt_tokens, "Tokens of prompts.");
    counter(out, "apus_cached_tokens_total", engine->cached_tokens,
            "Tokens of prompts that a cache held.");
    counter(out, "apus_draft_rounds_total", engine->draft_rounds,
            "Times that a choice had drafts checked.");
    counter(out, "apus_draft_tokens_total", engine->draft_tokens, "Drafts that were checked.");
    counter(out, "apus_draft_tokens_accepted_total", engine->draft_tokens_accepted,
            "Drafts that were accepted.");
    counter(out, "apus_cache_evictions_total", engine->evictions,
            "Entries dropped from the prompt cache.");
    counter(out, "apus_media_encodes_total", engine->encodes,
            "Images and clips that a tower read.");
    gauge(out, "apus_cache_disk_bytes", engine->disk_bytes, "The prompt cache on disk.");
    gauge(out, "apus_memory_limit_bytes", pool->memory_limit, "The limit on RAM.");
    gauge(out, "apus_gpu_memory_bytes", pool->gpu_memory, "GPU memory in use.");
    gauge(out, "apus_models_loaded", pool->loaded, "Models in memory.");
    counter(out, "apus_model_loads_total", pool->loads, "Times that a model was loaded.");
    gauge(out, "apus_device_failed", pool->failure.code != ERROR_NONE, "1 once a GPU has failed.");
}

static bool any_model_streams(ModelPool *pool) {
    ModelState state;
    for (size_t i = 0; pool_model_state(pool, i, &state); i++) {
        if (state.partition.streams_experts) {
            return true;
        }
    }
    return false;
}

bool prometheus_report(Call *call) {
    const Service *service = call->service;
    Buffer *out = &call->exchange->response;
    Counts counts = metrics_counts(service->metrics);
    PoolStatus pool = pool_status(service->options.pool);
    call->exchange->content_type = "text/plain; version=0.0.4; charset=utf-8";
    write_swiftlm(out, &counts, &pool);
    if (any_model_streams(service->options.pool)) {
        write_streaming(out, service->metrics, pool.experts);
    }
    write_apus(out, &counts, &pool);
    return true;
}
