// What a layout costs. It is taken from budgets of its own, so what is counted is what loading
// allocates.
#pragma once

#include "models/plan.h"

// What the host's budget is charged under a layout, and what the GPU's is.
typedef struct {
    size_t weights; // All of them, wherever they are.
    size_t resident_weights;
    size_t streamed_weights;
    size_t draft_head;  // Its part of the weights.
    size_t staging;     // While the weights are read.
    size_t working;     // Threads, buffers and the workspace.
    size_t idle_logits; // The part of that which one sequence never touches.
    size_t states[STATE_KINDS];
    size_t sequence; // All kinds of state, during the largest step.
    size_t towers;
    PlannedTower each_tower[MEDIA_KIND_COUNT];
    size_t least_cache;
    size_t most_cache;
    GpuPlan gpu;
} Footprint;

// Takes the layout, counts it and releases it.
bool footprint_measure(Model *model, Layout layout, Footprint *footprint, Error *error);
