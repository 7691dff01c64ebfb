#include "engine/benchmark.h"

#include <stdlib.h>

#include "base/checked.h"
#include "base/random.h"
#include "base/system.h"
#include "engine/logit_hash.h"

#define TOKEN_SEED 1
#define WARM_UP_DECODE_TOKENS 2

typedef struct {
    Model *model;
    Sequence *sequence;
    const int32_t *tokens;
    uint64_t hash;
} Run;

typedef struct {
    Work work;
    double seconds;
    ExpertStats experts;
} Timing;

// Appends `count` tokens in steps of `size`. A step asks for logits if the run would sample from
// it.
static bool time_steps(Run *run, size_t count, size_t size, bool decoding, Timing *timing,
                       Error *error) {
    *timing = (Timing){0};
    ExpertStats before;
    model_expert_stats(run->model, &before);
    size_t end = sequence_length(run->sequence) + count;
    for (size_t past = end - count; past < end; past += size) {
        Span span = {run->sequence, run->tokens + past, size_min(size, end - past),
                     decoding || past + size >= end};
        double start = system_seconds();
        const float *logits = model_step(run->model, &span, 1, error);
        timing->seconds += system_seconds() - start;
        if (!logits) {
            return false;
        }
        if (span.outputs) {
            run->hash = logit_hash_add(run->hash, logits, model_info(run->model)->vocabulary);
        }
        model_add_work(run->model, past, span.count, span.outputs, &timing->work);
    }
    ExpertStats after;
    model_expert_stats(run->model, &after);
    timing->experts = (ExpertStats){.hits = after.hits - before.hits,
                                    .misses = after.misses - before.misses,
                                    .bytes_read = after.bytes_read - before.bytes_read};
    return true;
}

static bool time_run(Run *run, BenchmarkOptions options, Timing *prefill, Timing *decode,
                     Error *error) {
    sequence_truncate(run->sequence, 0);
    run->hash = 0;
    return time_steps(run, options.prompt_tokens, model_info(run->model)->max_rows, false, prefill,
                      error) &&
           time_steps(run, options.decode_tokens, 1, true, decode, error);
}

static int compare_timings(const void *a, const void *b) {
    double difference = ((const Timing *)a)->seconds - ((const Timing *)b)->seconds;
    return (difference > 0) - (difference < 0);
}

static PhaseResult summarize(Timing *timings, size_t repeats, size_t tokens, Roofline limits) {
    if (tokens == 0) {
        return (PhaseResult){0};
    }
    qsort(timings, repeats, sizeof *timings, compare_timings);
    double seconds = (timings[(repeats - 1) / 2].seconds + timings[repeats / 2].seconds) / 2;
    Work work = timings[0].work;
    Work rate = {.bytes = work.bytes / seconds,
                 .integer_ops = work.integer_ops / seconds,
                 .float_ops = work.float_ops / seconds};
    return (PhaseResult){
        .tokens = tokens,
        .median = (double)tokens / seconds,
        .slowest = (double)tokens / timings[repeats - 1].seconds,
        .fastest = (double)tokens / timings[0].seconds,
        .rate = rate,
        .share_of_compute =
            rate.integer_ops / limits.integer_ops + rate.float_ops / limits.float_ops,
        .share_of_bandwidth = rate.bytes / limits.read_bytes,
        .experts = timings[(repeats - 1) / 2].experts,
    };
}

// timings: [prefill, decode][repeats]
static bool time_repeats(Run *run, BenchmarkOptions options, Timing *timings,
                         BenchmarkResult *result, Error *error) {
    BenchmarkOptions warm_up = {
        .prompt_tokens = size_min(options.prompt_tokens, model_info(run->model)->max_rows),
        .decode_tokens = size_min(options.decode_tokens, WARM_UP_DECODE_TOKENS),
    };
    Timing *decodes = timings + options.repeats;
    bool ok = time_run(run, warm_up, timings, decodes, error);
    for (size_t i = 0; ok && i < options.repeats; i++) {
        ok = time_run(run, options, &timings[i], &decodes[i], error);
    }
    sequence_truncate(run->sequence, 0);
    if (!ok || !model_measure_roofline(run->model, &result->limits, error)) {
        return false;
    }
    result->prefill = summarize(timings, options.repeats, options.prompt_tokens, result->limits);
    result->decode = summarize(decodes, options.repeats, options.decode_tokens, result->limits);
    result->logit_hash = run->hash;
    return true;
}

bool benchmark_run(Budget *budget, Model *model, BenchmarkOptions options, BenchmarkResult *result,
                   Error *error) {
    const ModelInfo *info = model_info(model);
    size_t length = size_add(options.prompt_tokens, options.decode_tokens);
    if (length > info->context) {
        return error_set(error, ERROR_CONTEXT_FULL,
                         "%zu prompt tokens and %zu decoded ones do not fit the context of %zu",
                         options.prompt_tokens, options.decode_tokens, info->context);
    }
    Arena arena = {.budget = budget};
    int32_t *tokens = arena_alloc(&arena, length * sizeof *tokens, error);
    Timing *timings = arena_alloc(&arena, 2 * options.repeats * sizeof *timings, error);
    Run run = {.model = model, .sequence = sequence_create(model, error), .tokens = tokens};
    for (size_t i = 0; tokens && i < length; i++) {
        tokens[i] = (int32_t)(random_at(TOKEN_SEED, i) % info->vocabulary);
    }
    bool ok =
        tokens && timings && run.sequence && time_repeats(&run, options, timings, result, error);
    sequence_free(run.sequence);
    arena_free(&arena);
    return ok;
}
