#include "engine/draft_benchmark.h"

#include <stdlib.h>

#include "base/arena.h"
#include "base/checked.h"
#include "base/random.h"
#include "base/system.h"
#include "engine/draft_depth.h"
#include "engine/picker.h"

#define TOKEN_SEED 2
#define WARM_UP_CYCLES 2
#define CYCLES_A_REPEAT 3
// The first adds the drafts that stood to a recurrent state, so only the second is timed.
#define PLAIN_STEPS 2

typedef struct {
    Model *model;
    Drafter *drafter;
    Sampler *sampler;
    Sequence *sequence;
    DraftMemory *memory;
    int32_t *tokens; // The prompt, and then the reply.
    size_t prompt_length;
} Run;

typedef struct {
    double *checks; // [depths][cycles]
    double *rounds;
    size_t cycles;
} Samples;

// A cycle has plain steps, a round to follow them, and a timed round for each depth.
size_t draft_benchmark_tokens(size_t most_drafts, size_t repeats) {
    size_t cycle = PLAIN_STEPS + 2 + most_drafts * (most_drafts + 3) / 2;
    return (WARM_UP_CYCLES + CYCLES_A_REPEAT * repeats) * cycle + 1;
}

static bool step(Run *run, Span span, double *seconds, Error *error) {
    double start = system_seconds();
    span.sequence = run->sequence;
    span.tokens = run->tokens + sequence_length(run->sequence);
    for (size_t row = 0; row < span.outputs; row++) {
        model_pick_requests(run->model)[row] = (PickRequest){.choices = 1};
    }
    bool ok = model_step_picking(run->model, &span, 1, error);
    for (size_t row = 0; ok && row < span.outputs; row++) {
        Picked picked;
        ok = picker_read(run->model, run->sampler, row, NULL, &picked, error);
    }
    if (ok && span.drafts > 0) {
        sequence_reject(run->sequence, 0);
    }
    *seconds = system_seconds() - start;
    return ok;
}

static bool read_prompt(Run *run, Error *error) {
    size_t size = model_info(run->model)->max_rows;
    double seconds;
    bool ok = true;
    for (size_t past = 0; ok && past < run->prompt_length; past += size) {
        size_t count = size_min(size, run->prompt_length - past);
        ok = step(run, (Span){.count = count, .outputs = 1}, &seconds, error);
    }
    return ok;
}

// The drafts replace the tokens that would have come next.
static bool draft(Run *run, size_t depth, double *seconds, Error *error) {
    size_t length = sequence_length(run->sequence) + 1;
    DraftRequest request = {.prompt = run->tokens,
                            .prompt_length = run->prompt_length,
                            .reply = run->tokens + run->prompt_length,
                            .reply_length = length - run->prompt_length,
                            .sequence = run->sequence,
                            .memory = &run->memory,
                            .pick = {.choices = 1, .position = (uint32_t)length},
                            .most = depth};
    double start = system_seconds();
    bool ok = sequence_reserve(run->sequence, 1 + depth, error) &&
              (!run->drafter ||
               run->drafter->calls->draft(run->drafter, &request, 1, run->sampler, error));
    *seconds = system_seconds() - start;
    memcpy(run->tokens + length, request.drafts, request.count * sizeof *request.drafts);
    return ok;
}

static bool time_round(Run *run, size_t depth, double *drafting, double *check, Error *error) {
    Span span = {.count = 1 + depth, .outputs = 1 + depth, .drafts = depth};
    return draft(run, depth, drafting, error) && step(run, span, check, error);
}

static bool time_cycle(Run *run, size_t depths, const Samples *samples, size_t cycle,
                       Error *error) {
    double plain;
    double drafting;
    double check;
    for (size_t i = 0; i < PLAIN_STEPS; i++) {
        if (!step(run, (Span){.count = 1, .outputs = 1}, &plain, error)) {
            return false;
        }
    }
    if (!time_round(run, 1, &drafting, &check, error)) {
        return false;
    }
    for (size_t i = 0; i < depths; i++) {
        if (!time_round(run, i + 1, &drafting, &check, error)) {
            return false;
        }
        samples->checks[i * samples->cycles + cycle] = check / plain;
        samples->rounds[i * samples->cycles + cycle] = (drafting + check) / plain;
    }
    return true;
}

static int compare_reals(const void *a, const void *b) {
    double difference = *(const double *)a - *(const double *)b;
    return (difference > 0) - (difference < 0);
}

static double median(double *values, size_t count) {
    qsort(values, count, sizeof *values, compare_reals);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

static bool time_cycles(Run *run, const Samples *samples, DraftBenchmark *result, Error *error) {
    size_t cycles = samples->cycles;
    bool ok = read_prompt(run, error);
    for (size_t i = 0; ok && i < WARM_UP_CYCLES + cycles; i++) {
        ok = time_cycle(run, result->depths, samples, i - size_min(i, WARM_UP_CYCLES), error);
    }
    for (size_t i = 0; ok && i < result->depths; i++) {
        RoundCost *cost = &result->costs[i];
        cost->check = median(samples->checks + i * cycles, cycles);
        cost->round = median(samples->rounds + i * cycles, cycles);
        cost->break_even = depth_break_even(i + 1, cost->round);
    }
    return ok;
}

bool draft_benchmark_run(Budget *budget, Model *model, Drafter *drafter, size_t prompt_tokens,
                         size_t repeats, DraftBenchmark *result, Error *error) {
    const ModelInfo *info = model_info(model);
    size_t depths = size_min(info->max_drafts, info->max_outputs - 1);
    *result = (DraftBenchmark){.depths = size_min(depths, drafter ? drafter->most_tokens : depths)};
    size_t length = prompt_tokens + draft_benchmark_tokens(result->depths, repeats);
    if (result->depths == 0) {
        return true;
    }
    if (length > info->context) {
        return error_set(error, ERROR_CONTEXT_FULL,
                         "timing the drafts takes %zu tokens, which do not fit the context of %zu",
                         length, info->context);
    }
    Arena arena = {.budget = budget};
    Samples samples = {.cycles = CYCLES_A_REPEAT * repeats};
    samples.checks = arena_alloc(&arena, depths * samples.cycles * sizeof(double), error);
    samples.rounds = arena_alloc(&arena, depths * samples.cycles * sizeof(double), error);
    Run run = {.model = model,
               .drafter = drafter,
               .sampler = sampler_create(budget, info->vocabulary, error),
               .sequence = sequence_create(model, error),
               .tokens = arena_alloc(&arena, length * sizeof(int32_t), error),
               .prompt_length = prompt_tokens};
    bool ok = samples.checks && samples.rounds && run.sampler && run.sequence && run.tokens;
    for (size_t i = 0; ok && i < length; i++) {
        run.tokens[i] = (int32_t)(random_at(TOKEN_SEED, i) % info->vocabulary);
    }
    ok = ok && time_cycles(&run, &samples, result, error);
    if (run.memory) {
        run.memory->free(run.memory);
    }
    sequence_free(run.sequence);
    sampler_free(run.sampler);
    arena_free(&arena);
    return ok;
}
