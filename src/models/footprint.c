#include "models/footprint.h"

#include "base/checked.h"
#include "base/system.h"
#include "models/placement.h"
#include "models/state_cost.h"
#include "models/weights.h"

// One sequence asks for one row of logits a step. Touching it may bring in a whole huge page, and
// pinning brings in all.
static size_t idle_logits(const ModelInfo *info) {
    size_t size = (info->max_outputs - 1) * info->vocabulary * sizeof(float);
    return info->gpu_layers > 0 ? 0 : size - size_min(size, SYSTEM_HUGE_PAGE);
}

static Footprint count_host(Model *model, const Budget *budget) {
    const ModelInfo *info = &model->info;
    const Network *network = &model->network;
    const Backend *host = model->sides[SIDE_HOST].backend;
    Footprint footprint = {
        .weights = info->weight_bytes,
        .resident_weights = weights_size(network, SIDE_HOST, host, !model->experts),
        .staging = weights_staging_size(network),
        .working = atomic_load(&budget->used),
        .idle_logits = idle_logits(info),
        .sequence = budget_cost(sizeof(Sequence)),
    };
    for (StateKind kind = 0; kind < STATE_KINDS; kind++) {
        footprint.states[kind] = sequence_cost(model, kind, info->context, 1);
        footprint.sequence =
            size_add(footprint.sequence, sequence_cost(model, kind, info->context, info->max_rows));
    }
    if (model->experts) {
        footprint.streamed_weights =
            weights_size(network, SIDE_HOST, host, true) - footprint.resident_weights;
        footprint.least_cache = expert_store_least_cache(model->experts);
        footprint.most_cache = expert_store_most_cache(model->experts);
    }
    footprint.draft_head =
        size_add(draft_head_size(model, SIDE_HOST), draft_head_size(model, SIDE_GPU));
    footprint.weights = size_add(footprint.weights, footprint.draft_head);
    footprint.resident_weights =
        size_add(footprint.resident_weights, draft_head_size(model, SIDE_HOST));
    footprint.staging = size_max(footprint.staging, draft_head_staging(model));
    return footprint;
}

static GpuPlan count_gpu(Model *model, const Budget *budget) {
    const ModelInfo *info = &model->info;
    const Backend *backend = model->sides[SIDE_GPU].backend;
    size_t sequences = size_max(model->options.known_sequences, 1);
    GpuPlan gpu = {.weights = weights_size(&model->network, SIDE_GPU, backend, true),
                   .driver = card_context_size(&model->gpu.card),
                   .limit = model->gpu.limit};
    gpu.weights = size_add(gpu.weights, draft_head_size(model, SIDE_GPU));
    gpu.peak = size_add(atomic_load(&budget->used), backend->cost(gpu.weights, 1));
    for (StateKind kind = 0; kind < STATE_KINDS; kind++) {
        gpu.states[kind].layers = network_state_layers(&model->network, SIDE_GPU, kind);
        gpu.states[kind].size = sequence_gpu_cost(model, kind, info->context, 1, sequences);
        gpu.state = size_add(gpu.state, gpu.states[kind].size);
        gpu.peak = size_add(
            gpu.peak, sequence_gpu_cost(model, kind, info->context, info->max_rows, sequences));
    }
    gpu.scratch = gpu.peak - gpu.weights - gpu.driver - gpu.state;
    return gpu;
}

static void count_towers(const Model *model, Footprint *footprint) {
    for (MediaKind kind = 0; kind < MEDIA_KIND_COUNT; kind++) {
        PlannedTower tower = senses_footprint(model, kind);
        footprint->each_tower[kind] = tower;
        footprint->towers = size_add(footprint->towers, tower.sizes[SIDE_HOST]);
        footprint->gpu.towers = size_add(footprint->gpu.towers, tower.sizes[SIDE_GPU]);
    }
    footprint->gpu.peak = size_add(footprint->gpu.peak, footprint->gpu.towers);
}

bool footprint_measure(Model *model, Layout layout, Footprint *footprint, Error *error) {
    Budget budgets[SIDE_COUNT];
    bool ok = placement_try(model, budgets, layout, error);
    if (ok) {
        *footprint = count_host(model, &budgets[SIDE_HOST]);
    }
    if (ok && layout.split.gpu_layers > 0) {
        footprint->gpu = count_gpu(model, &budgets[SIDE_GPU]);
    }
    if (ok) {
        count_towers(model, footprint);
    }
    placement_release(model);
    return ok;
}
