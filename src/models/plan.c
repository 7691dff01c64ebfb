// Has a layout chosen, for the GPU if it can, and states what it costs.
#include "models/plan.h"

#include "base/checked.h"
#include "base/system.h"
#include "models/planner.h"

// Until the first step, only the first huge page of each working block is resident.
#define TOUCHED_WHILE_LOADING (5 * SYSTEM_HUGE_PAGE)

static void itemize(Planner *planner, Plan *plan) {
    const Budget *budget = planner->model->budget;
    Footprint footprint = planner_measure(planner, plan->layout);
    size_t needed = planner_host_need(planner, &footprint, plan->layout.context);
    size_t more_cache = size_min(excess(footprint.most_cache, footprint.least_cache),
                                 less_spare(excess(planner->room.host, needed)));
    size_t used = budget->limit - planner->room.host;
    plan->weights = footprint.weights;
    plan->resident_weights = footprint.resident_weights;
    plan->streamed_weights = footprint.streamed_weights;
    plan->draft_head = footprint.draft_head;
    plan->gpu = footprint.gpu;
    plan->towers = footprint.towers;
    memcpy(plan->each_tower, footprint.each_tower, sizeof plan->each_tower);
    for (StateKind kind = 0; kind < STATE_KINDS; kind++) {
        plan->states[kind].layers = network_state_layers(&planner->model->network, SIDE_HOST, kind);
        plan->states[kind].size = footprint.states[kind];
        plan->state = size_add(plan->state, footprint.states[kind]);
    }
    plan->least_expert_cache = footprint.least_cache;
    plan->expert_cache = footprint.least_cache + more_cache;
    plan->drafter = planner->model->guest_size;
    plan->gpu.drafter = planner->model->guest_gpu_size;
    plan->other = used - plan->drafter + planner_request_size(planner, plan->layout.context);
    size_t stepping = size_add(footprint.working - footprint.idle_logits, footprint.sequence);
    plan->scratch = excess(stepping, plan->state);

    size_t weights = budget_cost(footprint.resident_weights);
    size_t touched = plan->layout.split.gpu_layers > 0 ? SIZE_MAX : TOUCHED_WHILE_LOADING;
    size_t loading =
        size_add(size_add(used + footprint.staging, weights), size_min(footprint.working, touched));
    size_t starting = size_max(loading, atomic_load(&budget->peak));
    size_t serving =
        size_add(size_add(plan->other + plan->drafter, weights), size_add(stepping, plan->towers));
    plan->peak = size_max(starting, size_add(serving, plan->expert_cache));
    plan->least_peak = size_max(starting, size_add(serving, plan->least_expert_cache));
    plan->limit = budget->limit;
}

// It was loaded to look at the cards, though none will be used.
static void leave_room_for_driver(Planner *planner) {
    planner->room.host = excess(planner->room.host, planner->model->gpu.idle_driver_size);
}

static void explain_cpu(Planner *planner, Plan *plan) {
    cpu_layout_explain(planner, plan);
    size_t driver = planner->model->gpu.idle_driver_size;
    if (driver > 0) {
        Error cause = plan->refusal;
        error_format(&plan->refusal, cause.code,
                     "%s; --device cpu saves the %zu MiB that the NVIDIA driver takes",
                     planner->room.host > 0 ? cause.message : "--mem-limit leaves no room",
                     driver / MIB);
    }
}

static void plan_for_cpu(Planner *planner, Plan *plan) {
    *plan = (Plan){0};
    leave_room_for_driver(planner);
    planner->towers.side = SIDE_HOST;
    plan->fits = cpu_layout_choose(planner, &plan->layout);
    itemize(planner, plan);
    if (!plan->fits) {
        explain_cpu(planner, plan);
    }
}

static void plan_for_gpu(Planner *planner, Plan *plan) {
    *plan = (Plan){0};
    plan->fits = gpu_layout_choose(planner, &plan->layout);
    itemize(planner, plan);
    if (!plan->fits) {
        gpu_layout_explain(planner, plan);
    }
}

// If neither fits, the GPU's refusal stands: it names both limits.
static void fall_back(Planner *planner, Plan *plan) {
    Plan other;
    plan_for_cpu(planner, &other);
    if (other.fits) {
        other.why_cpu = plan->refusal;
        *plan = other;
    }
}

void planner_choose(Planner *planner, Plan *plan) {
    const Model *model = planner->model;
    Sizes room = planner->room;
    if (!model->gpu.has_card) {
        plan_for_cpu(planner, plan);
        plan->why_cpu = model->gpu.absence;
    } else {
        plan_for_gpu(planner, plan);
        if (!plan->fits && model->gpu.is_auto && !gpu_layout_is_given(&model->options)) {
            fall_back(planner, plan);
        }
    }
    planner->room = room;
}

bool plan_choose(Model *model, Plan *plan, Error *error) {
    Planner planner = planner_start(model, error);
    planner_choose(&planner, plan);
    tower_layout_add(&planner, plan);
    return !planner.failed;
}

void plan_repeat_split(const Split *split, ModelOptions *options) {
    if (split->gpu_layers == 0) {
        options->device = "cpu";
        return;
    }
    options->split = split;
    options->gpu_layers = split->gpu_layers;
    options->has_gpu_spill = true;
    options->gpu_spill = split->host_banks + split->host_mlps;
}

bool plan_largest_context(Model *model, const Plan *plan, size_t *context, Error *error) {
    Planner planner = planner_start(model, error);
    planner.towers = plan->layout.towers;
    size_t trained = model->network.trained_context;
    if (plan->layout.split.gpu_layers > 0) {
        *context = gpu_layout_largest_context(&planner, plan->layout.split.gpu_layers, trained);
    } else {
        leave_room_for_driver(&planner);
        *context = cpu_layout_largest_context(&planner, trained);
    }
    return !planner.failed;
}
