#include "models/planner.h"

#define AIMED_CONTEXT (64 * KIB)
#define USUAL_OUTPUTS 32

Planner planner_start(Model *model, Error *error) {
    return (Planner){.model = model,
                     .prefill_size = model->options.prefill_size,
                     .room = {budget_left(model->budget), model->gpu.limit},
                     .error = error};
}

Layout planner_layout(const Planner *planner, size_t rows, size_t context) {
    size_t given = planner->prefill_size;
    size_t size = given ? given : size_min(rows, size_round_up(context, KV_PAGE_TOKENS));
    return (Layout){.prefill_size = size,
                    .context = context,
                    .outputs = size_min(size, USUAL_OUTPUTS),
                    .towers = planner->towers};
}

size_t planner_aimed_context(const Planner *planner) {
    const Model *model = planner->model;
    size_t given = model->options.context;
    return given ? given : size_min(AIMED_CONTEXT, model->network.trained_context);
}

Footprint planner_measure(Planner *planner, Layout layout) {
    Footprint footprint = {.working = SIZE_MAX};
    planner->failed =
        planner->failed || !footprint_measure(planner->model, layout, &footprint, planner->error);
    return footprint;
}

size_t planner_request_size(const Planner *planner, size_t context) {
    const ModelOptions *options = &planner->model->options;
    return options->request_size + options->request_size_a_token * context;
}

// The weights are read before there is any sequence.
size_t planner_host_need(const Planner *planner, const Footprint *footprint, size_t context) {
    size_t serving = size_add(footprint->sequence, planner_request_size(planner, context));
    serving = size_add(serving, footprint->towers);
    size_t held = size_add(budget_cost(footprint->resident_weights), footprint->working);
    return size_add(size_add(held, footprint->least_cache), size_max(serving, footprint->staging));
}

Sizes planner_need(Planner *planner, Layout layout) {
    Footprint footprint = planner_measure(planner, layout);
    return (Sizes){planner_host_need(planner, &footprint, layout.context), footprint.gpu.peak};
}

bool planner_fits(Planner *planner, Layout layout, Sizes room) {
    Sizes need = planner_need(planner, layout);
    return need.host <= room.host && need.gpu <= room.gpu;
}

size_t planner_longest(Planner *planner, Layout layout, size_t most, Sizes room) {
    layout.context = most;
    if (planner_fits(planner, layout, room)) {
        return most;
    }
    size_t fitting = 0;
    size_t too_many = size_div_up(most, KV_PAGE_TOKENS);
    while (fitting + 1 < too_many) {
        size_t pages = (fitting + too_many) / 2;
        layout.context = pages * KV_PAGE_TOKENS;
        *(planner_fits(planner, layout, room) ? &fitting : &too_many) = pages;
    }
    return fitting * KV_PAGE_TOKENS;
}
