#include "server/health.h"

#include <math.h>

#include "base/system.h"
#include "server/openai.h"
#include "server/partition.h"
#include "server/timings.h"

static void write_mib(JsonWriter *json, const char *key, size_t size) {
    json_write_int(json, key, (int64_t)(size / MIB));
}

// `model` may be NULL.
static void write_memory(JsonWriter *json, const PoolStatus *pool, const ModelState *model) {
    json_begin_object(json, "memory");
    write_mib(json, "active_mb", pool->memory);
    write_mib(json, "peak_mb", pool->peak_memory);
    write_mib(json, "cache_mb", pool->engine.cache_bytes);
    write_mib(json, "limit_mb", pool->memory_limit);
    write_mib(json, "resident_mb", system_resident_memory());
    write_mib(json, "total_system_mb", system_total_memory());
    write_mib(json, "swap_used_mb", system_swap_used());
    write_mib(json, "gpu_active_mb", pool->gpu_memory);
    json_write_text(json, "gpu_architecture", model ? model->partition.gpu : PARTITION_NO_GPU);
    json_end_object(json);
}

static void write_stats(JsonWriter *json, const Counts *counts, const PoolStatus *pool) {
    double rate = timings_rate((double)counts->tokens, counts->working_seconds);
    json_begin_object(json, "stats");
    json_write_int(json, "requests_total", (int64_t)pool->engine.jobs_begun);
    json_write_int(json, "requests_active", (int64_t)counts_active(counts, &pool->engine));
    json_write_int(json, "requests_queued", (int64_t)(pool->engine.queued + pool->waiting));
    json_write_int(json, "tokens_generated", (int64_t)counts->tokens);
    json_write_int(json, "prompt_tokens", (int64_t)pool->engine.prompt_tokens);
    json_write_int(json, "cached_tokens", (int64_t)pool->engine.cached_tokens);
    json_write_int(json, "media_encodes", (int64_t)pool->engine.encodes);
    json_write_double(json, "avg_tokens_per_sec", round(rate * 100) / 100);
    json_write_int(json, "draft_n", (int64_t)pool->engine.draft_tokens);
    json_write_int(json, "draft_n_accepted", (int64_t)pool->engine.draft_tokens_accepted);
    json_end_object(json);
}

static void write_size(JsonWriter *json, const char *key, size_t size) {
    json_write_int(json, key, (int64_t)size);
}

static void write_plan(JsonWriter *json, const Plan *plan) {
    json_begin_object(json, "plan");
    write_size(json, "context", plan->layout.context);
    json_begin_object(json, "ram");
    write_size(json, "weights", plan->resident_weights);
    write_size(json, "state", plan->state);
    write_size(json, "scratch", plan->scratch);
    write_size(json, "towers", plan->towers);
    write_size(json, "expert_cache", plan->expert_cache);
    write_size(json, "drafter", plan->drafter);
    write_size(json, "peak", plan->peak);
    write_size(json, "limit", plan->limit);
    json_end_object(json);
    if (plan->layout.split.gpu_layers > 0) {
        json_begin_object(json, "gpu");
        write_size(json, "weights", plan->gpu.weights);
        write_size(json, "state", plan->gpu.state);
        write_size(json, "scratch", plan->gpu.scratch);
        write_size(json, "towers", plan->gpu.towers);
        write_size(json, "peak", plan->gpu.peak);
        write_size(json, "limit", plan->gpu.limit);
        json_end_object(json);
    }
    json_end_object(json);
}

static void write_experts(JsonWriter *json, ExpertStats experts) {
    json_begin_object(json, "experts");
    json_write_int(json, "hits", (int64_t)experts.hits);
    json_write_int(json, "misses", (int64_t)experts.misses);
    json_write_int(json, "bytes_read", (int64_t)experts.bytes_read);
    json_end_object(json);
}

static void write_loaded(JsonWriter *json, ModelPool *pool) {
    json_begin_array(json, "loaded");
    ModelState state;
    for (size_t i = 0; pool_model_state(pool, i, &state); i++) {
        if (state.is_loaded) {
            json_write_text(json, NULL, state.name);
        }
    }
    json_end_array(json);
}

static void write_status(Call *call, const Error *failure) {
    if (failure->code != ERROR_NONE) {
        call->exchange->status = HTTP_UNAVAILABLE;
        json_write_text(&call->json, "status", "error");
        openai_write_error(&call->json, &(Failure){.error = *failure});
    } else if (call->service->is_draining) {
        call->exchange->status = HTTP_UNAVAILABLE;
        json_write_text(&call->json, "status", "draining");
    } else {
        json_write_text(&call->json, "status", "ok");
    }
}

bool health_report(Call *call) {
    JsonWriter *json = &call->json;
    ModelPool *pool = call->service->options.pool;
    Counts counts = metrics_counts(call->service->metrics);
    PoolStatus status = pool_status(pool);
    ModelState latest;
    bool has_model = pool_model_state(pool, 0, &latest);
    json_begin_object(json, NULL);
    write_status(call, &status.failure);
    if (has_model) {
        json_write_text(json, "model", latest.name);
    } else {
        json_write_null(json, "model");
    }
    write_loaded(json, pool);
    json_write_bool(json, "vision", has_model && latest.sees);
    json_write_bool(json, "audio", has_model && latest.hears);
    write_memory(json, &status, has_model ? &latest : NULL);
    write_stats(json, &counts, &status);
    if (has_model) {
        write_plan(json, &latest.plan);
        partition_write(json, &latest.partition, PARTITION_FOR_HEALTH);
        if (latest.partition.streams_experts) {
            write_experts(json, status.experts);
        }
    }
    json_end_object(json);
    return true;
}
