#include "engine/benchmark.h"

#include <stdlib.h>

#include "base/checked.h"
#include "base/random.h"
#include "base/system.h"
#include "engine/logit_hash.h"
#include "engine/picker.h"
#include "models/saved_state.h"
#include "models/stopwatch.h"

#define TOKEN_SEED 1
#define WARM_UP_DECODE_TOKENS 2
// Repeated, it is a small number in every format of state.
#define MADE_UP_BYTE 0x2C
#define MADE_UP_PIECE (64 * KIB)

typedef struct {
    Model *model;
    Sampler *sampler;
    size_t streams;
    Sequence **sequences;  // [streams]
    Span *spans;           // [streams]
    const int32_t *tokens; // [streams][length]
    size_t length;
    bool profile;
    uint64_t hash;
} Run;

typedef struct {
    Work work;
    double seconds;
    double operation_seconds[OPERATION_KINDS];
    ExpertStats experts;
} Timing;

static Span next_span(const Run *run, size_t stream, size_t count, size_t outputs) {
    Sequence *sequence = run->sequences[stream];
    const int32_t *tokens = run->tokens + stream * run->length + sequence_length(sequence);
    return (Span){.sequence = sequence, .tokens = tokens, .count = count, .outputs = outputs};
}

// Runs the first `count` spans, and takes each output's best token as a greedy request would.
static bool step_greedily(Run *run, size_t count, size_t outputs, Error *error) {
    for (size_t row = 0; row < outputs; row++) {
        model_pick_requests(run->model)[row] = (PickRequest){.choices = 1};
    }
    bool ok = model_step_picking(run->model, run->spans, count, error);
    for (size_t row = 0; ok && row < outputs; row++) {
        Picked picked;
        ok = picker_read(run->model, run->sampler, row, NULL, &picked, error);
    }
    return ok;
}

static bool hash_rows(Run *run, size_t outputs, Error *error) {
    for (size_t row = 0; row < outputs; row++) {
        const float *logits = model_fetch_row(run->model, row, error);
        if (!logits) {
            return false;
        }
        run->hash = logit_hash_add(run->hash, logits, model_info(run->model)->vocabulary);
    }
    return true;
}

// Each of the first `count` spans asks for at most one row of logits.
static bool time_step(Run *run, size_t count, Timing *timing, Error *error) {
    size_t outputs = count * run->spans[0].outputs;
    ExpertStats before;
    model_expert_stats(run->model, &before);
    Stopwatch watch;
    if (run->profile) {
        stopwatch_start(&watch, run->model, timing->operation_seconds);
    }
    double start = system_seconds();
    bool stepped = step_greedily(run, count, outputs, error);
    timing->seconds += system_seconds() - start;
    if (run->profile) {
        stopwatch_stop(&watch, run->model);
    }
    if (!stepped || !hash_rows(run, outputs, error)) {
        return false;
    }
    ExpertStats after;
    model_expert_stats(run->model, &after);
    timing->experts.hits += after.hits - before.hits;
    timing->experts.misses += after.misses - before.misses;
    timing->experts.bytes_read += after.bytes_read - before.bytes_read;
    return true;
}

static bool time_prefill(Run *run, size_t stream, size_t count, Timing *timing, Error *error) {
    size_t size = model_info(run->model)->max_rows;
    for (size_t past = 0; past < count; past += size) {
        Span span = next_span(run, stream, size_min(size, count - past), past + size >= count);
        size_t before = sequence_length(span.sequence);
        run->spans[0] = span;
        if (!time_step(run, 1, timing, error)) {
            return false;
        }
        model_add_work(run->model, before, span.count, span.outputs, &timing->work);
    }
    return true;
}

// Gives each stream one token, in as few steps as the model allows.
static bool time_decode(Run *run, Timing *timing, Error *error) {
    const ModelInfo *info = model_info(run->model);
    size_t most = size_min(info->max_rows, info->max_outputs);
    size_t past = sequence_length(run->sequences[0]);
    for (size_t first = 0; first < run->streams; first += most) {
        size_t count = size_min(most, run->streams - first);
        for (size_t i = 0; i < count; i++) {
            run->spans[i] = next_span(run, first + i, 1, 1);
        }
        if (!time_step(run, count, timing, error)) {
            return false;
        }
        model_add_decode_work(run->model, past, count, &timing->work);
    }
    return true;
}

static void empty_sequences(Run *run) {
    for (size_t stream = 0; stream < run->streams; stream++) {
        sequence_truncate(run->sequences[stream], 0);
    }
}

static bool make_up_part(Sequence *sequence, size_t part, size_t size, Error *error) {
    uint8_t bytes[MADE_UP_PIECE];
    memset(bytes, MADE_UP_BYTE, sizeof bytes);
    bool ok = true;
    for (size_t offset = 0; ok && offset < size; offset += sizeof bytes) {
        SavedPiece piece = {part, offset, size_min(size - offset, sizeof bytes), bytes};
        ok = saved_copy_in(sequence, piece, error);
    }
    return ok;
}

// Every page is written, since memory that was never touched is read too fast.
static bool make_up_state(const Model *model, Sequence *sequence, size_t depth, Error *error) {
    size_t pages = depth / SAVED_PAGE_TOKENS;
    bool ok = sequence_skip_to(sequence, depth, error);
    for (size_t i = 0; ok && i <= pages; i++) {
        size_t part = i < pages ? i : SAVED_TAIL;
        size_t size = saved_part_size(model, sequence_coding(sequence), depth, part);
        ok = make_up_part(sequence, part, size, error);
    }
    return ok;
}

static bool time_run(Run *run, BenchmarkOptions options, Timing *prefill, Timing *decode,
                     Error *error) {
    empty_sequences(run);
    run->hash = 0;
    *prefill = (Timing){0};
    *decode = (Timing){0};
    bool ok = true;
    for (size_t stream = 0; ok && stream < run->streams; stream++) {
        ok = make_up_state(run->model, run->sequences[stream], options.depth, error) &&
             time_prefill(run, stream, options.prompt_tokens, prefill, error);
    }
    for (size_t i = 0; ok && i < options.decode_tokens; i++) {
        ok = time_decode(run, decode, error);
    }
    return ok;
}

static int compare_timings(const void *a, const void *b) {
    double difference = ((const Timing *)a)->seconds - ((const Timing *)b)->seconds;
    return (difference > 0) - (difference < 0);
}

static Profile profile_of(const Timing *timing, Roofline limits) {
    Profile profile = {.seconds = timing->seconds};
    for (OperationKind kind = 0; kind < OPERATION_KINDS; kind++) {
        Effort effort = timing->work.operations[kind];
        profile.operations[kind] =
            (OperationProfile){.seconds = timing->operation_seconds[kind],
                               .compute_seconds = compute_seconds(effort, limits),
                               .read_seconds = effort.bytes / limits.read_bytes};
    }
    return profile;
}

static PhaseResult summarize(Timing *timings, size_t repeats, size_t tokens, Roofline limits) {
    if (tokens == 0) {
        return (PhaseResult){0};
    }
    qsort(timings, repeats, sizeof *timings, compare_timings);
    double seconds = (timings[(repeats - 1) / 2].seconds + timings[repeats / 2].seconds) / 2;
    Work work = timings[0].work;
    Effort rate = {.bytes = work.main.bytes / seconds,
                   .integer_ops = work.main.integer_ops / seconds,
                   .float_ops = work.main.float_ops / seconds};
    return (PhaseResult){
        .tokens = tokens,
        .median = (double)tokens / seconds,
        .slowest = (double)tokens / timings[repeats - 1].seconds,
        .fastest = (double)tokens / timings[0].seconds,
        .rate = rate,
        .host_bytes_rate = (work.cpu_layers.bytes + work.host_weights.bytes) / seconds,
        .share_of_compute = compute_seconds(work.main, limits) / seconds,
        .share_of_bandwidth = rate.bytes / limits.read_bytes,
        .experts = timings[(repeats - 1) / 2].experts,
        .profile = profile_of(&timings[(repeats - 1) / 2], limits),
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
    empty_sequences(run);
    if (!ok || !model_measure_roofline(run->model, &result->limits, error)) {
        return false;
    }
    result->prefill =
        summarize(timings, options.repeats, run->streams * options.prompt_tokens, result->limits);
    result->decode =
        summarize(decodes, options.repeats, run->streams * options.decode_tokens, result->limits);
    result->logit_hash = run->hash;
    return true;
}

static bool prepare_streams(Run *run, Arena *arena, Error *error) {
    size_t token_count = run->streams * run->length;
    int32_t *tokens = arena_alloc(arena, token_count * sizeof *tokens, error);
    run->tokens = tokens;
    run->spans = arena_alloc(arena, run->streams * sizeof *run->spans, error);
    run->sequences = arena_alloc(arena, run->streams * sizeof(Sequence *), error);
    if (!tokens || !run->spans || !run->sequences) {
        return false;
    }
    for (size_t i = 0; i < token_count; i++) {
        tokens[i] = (int32_t)(random_at(TOKEN_SEED, i) % model_info(run->model)->vocabulary);
    }
    for (size_t stream = 0; stream < run->streams; stream++) {
        run->sequences[stream] = sequence_create(run->model, error);
        if (!run->sequences[stream]) {
            return false;
        }
    }
    return true;
}

bool benchmark_run(Budget *budget, Model *model, BenchmarkOptions options, BenchmarkResult *result,
                   Error *error) {
    const ModelInfo *info = model_info(model);
    size_t before = size_add(options.depth, options.prompt_tokens);
    size_t length = size_add(before, options.decode_tokens);
    if (length > info->context) {
        return error_set(error, ERROR_CONTEXT_FULL,
                         "%zu prompt tokens and %zu decoded ones do not fit the context of %zu",
                         before, options.decode_tokens, info->context);
    }
    Arena arena = {.budget = budget};
    Timing *timings = arena_alloc(&arena, 2 * options.repeats * sizeof *timings, error);
    Run run = {
        .model = model, .streams = options.streams, .length = length, .profile = options.profile};
    run.sampler = sampler_create(budget, info->vocabulary, error);
    bool ok = timings && run.sampler && prepare_streams(&run, &arena, error) &&
              time_repeats(&run, options, timings, result, error);
    for (size_t stream = 0; run.sequences && stream < run.streams; stream++) {
        sequence_free(run.sequences[stream]);
    }
    sampler_free(run.sampler);
    arena_free(&arena);
    return ok;
}
