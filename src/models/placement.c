#include "models/placement.h"

#include "backend/cpu/cpu.h"
#include "base/checked.h"
#include "base/system.h"
#include "models/weights.h"

static size_t buffer_size(const DeclaredBuffer *buffer, size_t rows) {
    return size_round_up(buffer->width * rows * sizeof(float), BUDGET_ALIGNMENT);
}

static bool take_buffers(Model *model, Budget *budget, Error *error) {
    const ModelInfo *info = &model->info;
    model->rows = budget_alloc(budget, info->max_rows * sizeof(Row), error);
    model->output_rows = budget_alloc(budget, info->max_outputs * sizeof(Row), error);
    model->output_indexes = budget_alloc(budget, info->max_outputs * sizeof(uint32_t), error);
    size_t size = info->max_outputs * info->vocabulary * sizeof(float);
    for (const DeclaredBuffer *buffer = model->network.buffers; buffer; buffer = buffer->next) {
        size += buffer_size(buffer, info->max_rows);
    }
    model->buffers = model->backend->alloc(model->backend, size, error);
    if (!model->rows || !model->output_rows || !model->output_indexes || !model->buffers) {
        return false;
    }
    uint8_t *next = model->buffers;
    for (const DeclaredBuffer *buffer = model->network.buffers; buffer; buffer = buffer->next) {
        *buffer->buffer = (float *)next;
        next += buffer_size(buffer, info->max_rows);
    }
    model->logits = (float *)next;
    return true;
}

// Rehearses the largest step: the most rows and outputs, all at the end of the context.
static bool take_workspace(Model *model, Error *error) {
    Step step = model_empty_step(model, model->backend->rehearsal);
    uint32_t slot = (uint32_t)(model->info.context - 1);
    Row last = {.slot = slot, .last_visible = slot};
    for (size_t i = 0; i < model->info.max_rows; i++) {
        model_add_row(model, &step, last, i < model->info.max_outputs);
    }
    model->network.forward(&model->network, &step);
    return model->backend->reserve_workspace(model->backend, error);
}

bool placement_take(Model *model, Budget *budget, Layout layout, Error *error) {
    model->backend = cpu_backend_create(budget, model->options.isa, model->options.threads, error);
    if (!model->backend) {
        return false;
    }
    ModelInfo *info = &model->info;
    info->device = model->backend->description;
    info->context = layout.context;
    info->max_rows = layout.prefill_size;
    info->max_outputs = size_min(layout.prefill_size, PLACEMENT_MAX_OUTPUTS);
    info->weight_bytes = weights_size(&model->network, model->backend, true);
    if (layout.streams_experts) {
        model->experts = expert_store_create(budget, model->backend, model->banks,
                                             model->network.bank_count, error);
        if (!model->experts) {
            return false;
        }
    }
    return take_buffers(model, budget, error) && take_workspace(model, error);
}

void placement_release(Model *model) {
    Backend *backend = model->backend;
    if (!backend) {
        return;
    }
    if (model->experts) {
        expert_store_free(model->experts);
    }
    budget_free(model->rows);
    budget_free(model->output_rows);
    budget_free(model->output_indexes);
    backend->release(backend, model->buffers);
    backend->destroy(backend);
    model->backend = NULL;
    model->experts = NULL;
    model->rows = NULL;
    model->output_rows = NULL;
    model->output_indexes = NULL;
    model->buffers = NULL;
    model->info.device = NULL;
}

// One sequence asks for one row of logits a step. Touching it may bring in a whole huge page.
static size_t idle_logits(const ModelInfo *info) {
    size_t size = (info->max_outputs - 1) * info->vocabulary * sizeof(float);
    return size - size_min(size, SYSTEM_HUGE_PAGE);
}

static Footprint count(Model *model, const Budget *budget) {
    const ModelInfo *info = &model->info;
    bool with_experts = !model->experts;
    Footprint footprint = {
        .weights = info->weight_bytes,
        .resident_weights = weights_size(&model->network, model->backend, with_experts),
        .staging = weights_staging_size(&model->network),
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
        footprint.least_cache = expert_store_least_cache(model->experts);
        footprint.most_cache = expert_store_most_cache(model->experts);
    }
    return footprint;
}

bool placement_measure(Model *model, Layout layout, Footprint *footprint, Error *error) {
    Budget boundless;
    budget_init(&boundless, SIZE_MAX);
    bool ok = placement_take(model, &boundless, layout, error);
    if (ok) {
        *footprint = count(model, &boundless);
    }
    placement_release(model);
    return ok;
}
