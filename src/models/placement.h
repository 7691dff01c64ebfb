// Takes the memory that a layout needs beside the weights, the expert cache and the sequences.
// The planner tries a layout by taking it from a budget of its own, so what it counts is what
// loading allocates.
#pragma once

#include "models/loaded.h"
#include "models/plan.h"

#define PLACEMENT_MAX_OUTPUTS 32

// What a budget is charged under a layout.
typedef struct {
    size_t weights;
    size_t resident_weights;
    size_t staging;     // While the weights are read.
    size_t working;     // Threads, buffers and the workspace.
    size_t idle_logits; // The part of that which one sequence never touches.
    size_t states[STATE_KINDS];
    size_t sequence; // All kinds of state, during the largest step.
    size_t least_cache;
    size_t most_cache;
} Footprint;

// Gives the model a back end, buffers and, if it streams, an expert store. Touches none of them.
bool placement_take(Model *model, Budget *budget, Layout layout, Error *error);
// Also after a failure.
void placement_release(Model *model);

// Takes the layout, counts it and releases it.
bool placement_measure(Model *model, Layout layout, Footprint *footprint, Error *error);
