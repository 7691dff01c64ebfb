// Times rounds of speculation beside plain steps, for each number of drafts.
#pragma once

#include "engine/drafter.h"

// In plain steps, as medians.
typedef struct {
    double check;      // The model's step over the newest token and the drafts.
    double round;      // The same with the drafter's work.
    double break_even; // As depth_break_even.
} RoundCost;

typedef struct {
    size_t depths;
    RoundCost costs[DRAFT_MOST_TOKENS]; // For 1 draft, 2 drafts and so on.
} DraftBenchmark;

// How many tokens a run adds to its prompt.
size_t draft_benchmark_tokens(size_t most_drafts, size_t repeats);
// Up to the model's most drafts. Every draft is kept, which is the dearer case for the next step.
// Without a drafter, a round is only its check.
bool draft_benchmark_run(Budget *budget, Model *model, Drafter *drafter, size_t prompt_tokens,
                         size_t repeats, DraftBenchmark *result, Error *error);
