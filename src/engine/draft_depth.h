// How many drafts a step should check, from measured acceptance and cost. It reads no clock.
// Costs are in plain steps: steps of the same streams without drafts.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define DEPTH_MOST_STREAMS 16
#define DEPTH_MOST_DRAFTS 30 // Of a step.
#define DEPTH_SAMPLES 3

// Counts in which old rounds fade. Start one zeroed.
typedef struct {
    double hits;
    double trials;
} Acceptance;

// `all` is over every choice, and stands in for what `own` has not yet seen.
void acceptance_note(Acceptance *own, Acceptance *all, size_t hits, size_t trials);
// For a step in which the choice had no drafts. A run of misses must not silence it for good.
void acceptance_age(Acceptance *own);
// That a draft stands if those before it do.
double acceptance_chance(Acceptance own, Acceptance all);

// The latest few measurements of one cost.
typedef struct {
    float values[DEPTH_SAMPLES];
    uint64_t count;
    uint64_t step; // Of the latest.
} CostSamples;

typedef struct {
    CostSamples plain_seconds;
    size_t position;                           // Where those were taken.
    CostSamples checks[DEPTH_MOST_DRAFTS + 1]; // A step with so many drafts.
} StreamCosts;

// Start one zeroed.
typedef struct {
    uint64_t steps;
    StreamCosts streams[DEPTH_MOST_STREAMS + 1];
    CostSamples draft; // One step of the drafter.
    double reading;    // What the drafter's catching up has cost,
    double read;       // and for how many tokens.
    size_t probes;
    double credit; // What may be spent on drafts that only measure.
} DraftCosts;

// A step that only decodes.
typedef struct {
    size_t streams;  // From 1 to DEPTH_MOST_STREAMS.
    size_t position; // The mean of theirs.
    size_t drafts;   // That were checked.
    double seconds;  // Of the model's step.
    // The drafter's part. Zeros unless it ran and is not free.
    size_t draft_steps;
    size_t backlog;
    double draft_seconds;
    bool is_probe; // It was asked only in order to measure it.
} Round;

typedef struct {
    double chance;
    size_t most;
    size_t depth; // The answer.
} DraftOffer;

// Sets the depths that give the most tokens a second, at most `room` in all, and returns their sum.
// It is 0 if drafts would gain too little, or while the plain step must be timed.
size_t depth_choose(const DraftCosts *costs, Round round, bool is_free, DraftOffer *offers,
                    size_t count, size_t room);
// Whether a drafter that does not pay may draft one token, to see if that has changed.
bool depth_may_probe(DraftCosts *costs, Round round);
void depth_note(DraftCosts *costs, Round round);

// The chance of acceptance at which a round of `drafts` that costs so many plain steps gains
// nothing. Above 1 if it always loses.
double depth_break_even(size_t drafts, double cost);
