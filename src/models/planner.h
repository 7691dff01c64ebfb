// What the choosers of layouts share: trials of a layout, and searches over them.
#pragma once

#include "base/checked.h"
#include "models/footprint.h"
#include "models/loaded.h"

#define LEAST_PREFILL_SIZE 16

typedef struct {
    size_t host;
    size_t gpu;
} Sizes;

typedef struct {
    Model *model;
    size_t prefill_size; // That every layout must have, or 0.
    TowerLayout towers;  // The same.
    Sizes room;          // What the budgets have left.
    bool failed;         // Once a trial fails, nothing fits.
    Error *error;
} Planner;

static inline size_t excess(size_t a, size_t b) {
    return a - size_min(a, b);
}

// What may grow leaves an eighth of its room, up to 256 MiB, to further requests.
static inline size_t less_spare(size_t room) {
    return room - size_min(room / 8, 256 * MIB);
}

Planner planner_start(Model *model, Error *error);
// All on the CPU and resident. `rows` counts only if the prefill size is open.
Layout planner_layout(const Planner *planner, size_t rows, size_t context);
// The options', or 64K tokens.
size_t planner_aimed_context(const Planner *planner);

Footprint planner_measure(Planner *planner, Layout layout);
size_t planner_request_size(const Planner *planner, size_t context);
// With the least expert cache.
size_t planner_host_need(const Planner *planner, const Footprint *footprint, size_t context);
Sizes planner_need(Planner *planner, Layout layout);
bool planner_fits(Planner *planner, Layout layout, Sizes room);
// The longest context up to `most` that needs no more than `room`: whole pages, or `most`.
size_t planner_longest(Planner *planner, Layout layout, size_t most, Sizes room);

// plan.c: for the planner's towers, on the GPU if it can.
void planner_choose(Planner *planner, Plan *plan);
// tower_layout.c: replaces a plan that has no towers.
void tower_layout_add(Planner *planner, Plan *plan);

// If nothing fits, a chooser leaves the layout that its refusal is to speak of.

// cpu_layout.c
bool cpu_layout_choose(Planner *planner, Layout *layout);
size_t cpu_layout_largest_context(Planner *planner, size_t most);
void cpu_layout_explain(Planner *planner, Plan *plan);

// gpu_layout.c
static inline bool gpu_layout_is_given(const ModelOptions *options) {
    return options->gpu_layers > 0 || options->has_gpu_spill;
}

bool gpu_layout_choose(Planner *planner, Layout *layout);
size_t gpu_layout_largest_context(Planner *planner, size_t gpu_layers, size_t most);
void gpu_layout_explain(Planner *planner, Plan *plan);
