#include "models/placement.h"

#include <stdio.h>

#include "backend/cpu/cpu.h"
#include "backend/cuda/cuda.h"
#include "base/checked.h"
#include "base/system.h"
#include "models/weights.h"

static bool uses_host(const Network *network) {
    const DeclaredWeight *weight = network->weights;
    while (weight && weight->side != SIDE_HOST) {
        weight = weight->next;
    }
    return weight != NULL;
}

static bool has_host_towers(TowerLayout towers) {
    return towers.side == SIDE_HOST && towers.tokens[MEDIA_IMAGE] + towers.tokens[MEDIA_AUDIO] > 0;
}

// Of an image that must be read in one step, or 0.
static size_t two_way_rows(const Model *model, Layout layout) {
    return model->info.two_way_images ? layout.towers.tokens[MEDIA_IMAGE] : 0;
}

// Such an image always has room beside the rows that decode.
static size_t most_rows(const Model *model, Layout layout) {
    return size_max(layout.prefill_size, two_way_rows(model, layout) + layout.outputs);
}

static bool create_backends(Model *model, Budget *const *budgets, Layout layout, bool dry,
                            Error *error) {
    const ModelOptions *options = &model->options;
    if (uses_host(&model->network) || has_host_towers(layout.towers)) {
        model->backend =
            cpu_backend_create(budgets[SIDE_HOST], options->isa, options->threads, error);
        model->sides[SIDE_HOST].backend = model->backend;
        if (!model->backend) {
            return false;
        }
    }
    if (layout.split.gpu_layers > 0) {
        CudaOptions cuda = {.card = model->gpu.card,
                            .dry = dry,
                            .general = options->general_kernels,
                            .limits = {most_rows(model, layout), layout.outputs, layout.context},
                            .host_budget = budgets[SIDE_HOST],
                            .device_budget = budgets[SIDE_GPU],
                            .host = model->sides[SIDE_HOST].backend};
        model->backend = cuda_backend_create(&cuda, error);
        model->sides[SIDE_GPU].backend = model->backend;
    }
    return model->backend != NULL;
}

static void describe(Model *model, Split split) {
    ModelInfo *info = &model->info;
    const Backend *host = model->sides[SIDE_HOST].backend;
    const char *main = model->gpu.is_imagined && split.gpu_layers > 0 ? model->gpu.card.name
                                                                      : model->backend->description;
    bool has_both = host && host != model->backend;
    snprintf(model->description, sizeof model->description, "%s%s%s", main,
             has_both ? "; CPU " : "", has_both ? host->description : "");
    info->device = model->description;
    if (split.gpu_layers == 0) {
        snprintf(info->placement, sizeof info->placement, "cpu");
        return;
    }
    const Card *card = &model->gpu.card;
    snprintf(info->placement, sizeof info->placement,
             "cuda sm_%d x%zu%s, layers %zu, host tables %d banks %zu mlps %zu", card->capability,
             card->multiprocessors, model->options.general_kernels ? " general" : "",
             split.gpu_layers, split.host_tables, split.host_banks, split.host_mlps);
}

static void note_page_sizes(const Network *network, Side side, ModelSide *home) {
    for (KvCoding coding = 0; coding < KV_CODINGS; coding++) {
        for (StateKind kind = 0; kind < STATE_KINDS; kind++) {
            home->page_sizes[coding][kind] =
                network_state_preamble(network, side, kind) +
                network_state_layers(network, side, kind) *
                    network_layer_state_size(network, home->backend, kind, coding);
        }
    }
}

static void note_sizes(Model *model, Layout layout) {
    const Network *network = &model->network;
    ModelInfo *info = &model->info;
    info->context = layout.context;
    info->max_rows = most_rows(model, layout);
    info->prefill_size = layout.prefill_size;
    info->max_outputs = layout.outputs;
    info->gpu_layers = layout.split.gpu_layers;
    info->max_spans = info->gpu_layers > 0 ? layout.outputs : layout.prefill_size;
    info->weight_bytes = 0;
    for (Side side = 0; side < SIDE_COUNT; side++) {
        ModelSide *home = &model->sides[side];
        if (!home->backend) {
            continue;
        }
        info->weight_bytes =
            size_add(info->weight_bytes, weights_size(network, side, home->backend, true));
        note_page_sizes(network, side, home);
    }
}

static bool take_expert_store(Model *model, Budget *budget, Error *error) {
    const Network *network = &model->network;
    for (const DeclaredWeight *weight = network->weights; weight; weight = weight->next) {
        if (weight->bank) {
            model->banks[weight->bank->index].is_resident = weight->side == SIDE_GPU;
        }
    }
    model->experts = expert_store_create(budget, model->sides[SIDE_HOST].backend, model->banks,
                                         network->bank_count, error);
    return model->experts != NULL;
}

// Returns where they end. With no memory, it only counts.
static size_t place_buffers(Model *model, Side side, bool carried, uint8_t *memory, size_t offset) {
    for (DeclaredBuffer *buffer = model->network.buffers; buffer; buffer = buffer->next) {
        if (buffer->carried == carried) {
            buffer->places[side] = memory ? (float *)(memory + offset) : NULL;
            offset += size_round_up(buffer->width * model->info.max_rows * sizeof(float),
                                    SIDE_ALIGNMENT(side));
        }
    }
    return offset;
}

static size_t logits_size(const ModelInfo *info) {
    return info->max_outputs * info->vocabulary * sizeof(float);
}

// The head reads only a carried buffer. So on a GPU, where untouched memory is not free, the logits
// lie over the others.
static size_t lay_out_buffers(Model *model, Side side, uint8_t *memory) {
    size_t carried = place_buffers(model, side, true, memory, 0);
    size_t size = place_buffers(model, side, false, memory, carried);
    if (model->sides[side].backend != model->backend) {
        return size;
    }
    size_t start = side == SIDE_GPU ? carried : size;
    model->logits = memory ? (float *)(memory + start) : NULL;
    return size_max(size, start + logits_size(&model->info));
}

static bool take_side_buffers(Model *model, Side side, Budget *budget, Error *error) {
    ModelSide *home = &model->sides[side];
    size_t count = model->info.max_rows;
    bool two_way = model->info.two_way_images;
    home->rows = budget_alloc(budget, (two_way ? 2 : 1) * count * sizeof(Row), error);
    home->window_rows = home->rows && two_way ? home->rows + count : NULL;
    home->buffers = home->backend->alloc(home->backend, lay_out_buffers(model, side, NULL), error);
    lay_out_buffers(model, side, home->buffers);
    return home->rows && home->buffers;
}

static bool take_buffers(Model *model, Budget *budget, Error *error) {
    const ModelInfo *info = &model->info;
    model->output_rows = budget_alloc(budget, info->max_outputs * sizeof(Row), error);
    model->output_indexes = budget_alloc(budget, info->max_outputs * sizeof(uint32_t), error);
    if (!model->output_rows || !model->output_indexes ||
        (model->network.host_layers > 0 && !take_side_buffers(model, SIDE_HOST, budget, error))) {
        return false;
    }
    if (info->gpu_layers == 0) {
        return true;
    }
    model->fetched_logits = budget_alloc(budget, logits_size(info), error);
    if (!model->fetched_logits) {
        return false;
    }
    model->logits_pinned =
        model->backend->pin(model->backend, model->fetched_logits, logits_size(info));
    return take_side_buffers(model, SIDE_GPU, budget, error);
}

// All rows are at the end of the context. Each sequence has one, and the last has the rest. They
// see `ahead` slots past their own in windows.
static void rehearse(Model *model, size_t rows, size_t sequences, size_t ahead) {
    Step step = model_empty_step(model);
    step.is_two_way = ahead > 0;
    step.is_dry = true;
    step.kv_codings = (1U << KV_CODINGS) - 1; // A request may ask for any.
    for (Side side = 0; side < SIDE_COUNT; side++) {
        const Backend *backend = model->sides[side].backend;
        step.sides[side].operations = backend ? backend->rehearsal : NULL;
    }
    uint32_t slot = (uint32_t)(model->info.context - 1);
    for (size_t i = 0; i < rows; i++) {
        Row row = {.sequence = (uint32_t)size_min(i, sequences - 1),
                   .slot = slot - (uint32_t)size_min(slot, ahead),
                   .last_visible = slot};
        model_add_row(model, &step, row, NULL, i < model->info.max_outputs);
    }
    network_run(&model->network, &step);
}

// A GPU chooses its kernels by the shape of a step, so it rehearses each extreme. That also
// rehearses the CPU for the weights that stay on the host.
static bool take_workspaces(Model *model, Layout layout, Error *error) {
    const ModelInfo *info = &model->info;
    if (info->gpu_layers > 0) {
        rehearse(model, info->max_rows, info->max_spans, 0);
        rehearse(model, info->max_spans, info->max_spans, 0);
        rehearse(model, 1, 1, 0);
    }
    rehearse(model, info->max_rows, 1, 0);
    if (two_way_rows(model, layout) > 0) {
        size_t sequences = info->gpu_layers > 0 ? info->max_spans : 1;
        rehearse(model, info->max_rows, sequences, two_way_rows(model, layout));
    }
    senses_rehearse(model, layout.towers);
    for (Side side = 0; side < SIDE_COUNT; side++) {
        Backend *backend = model->sides[side].backend;
        if (backend && !backend->reserve_workspace(backend, error)) {
            return false;
        }
    }
    return true;
}

static bool take(Model *model, Budget *const *budgets, Layout layout, bool dry, Error *error) {
    split_apply(&model->network, layout.split);
    if (!create_backends(model, budgets, layout, dry, error)) {
        return false;
    }
    describe(model, layout.split);
    note_sizes(model, layout);
    Budget *host = budgets[SIDE_HOST];
    return (!layout.streams_experts || take_expert_store(model, host, error)) &&
           take_buffers(model, host, error) && pick_buffers_take(model, host, error) &&
           draft_head_take(model, host, error) && take_workspaces(model, layout, error);
}

bool placement_take(Model *model, Layout layout, Error *error) {
    Budget *budgets[SIDE_COUNT] = {model->budget, &model->gpu_budget};
    return take(model, budgets, layout, false, error);
}

bool placement_try(Model *model, Budget budgets[SIDE_COUNT], Layout layout, Error *error) {
    budget_init(&budgets[SIDE_HOST], SIZE_MAX);
    budget_init(&budgets[SIDE_GPU], SIZE_MAX);
    return take(model, (Budget *[]){&budgets[SIDE_HOST], &budgets[SIDE_GPU]}, layout, true, error);
}

static void release_side(ModelSide *side) {
    if (side->backend) {
        side->backend->release(side->backend, side->weights);
        side->backend->release(side->backend, side->buffers);
        side->backend->destroy(side->backend);
    }
    budget_free(side->rows);
    *side = (ModelSide){0};
}

void placement_release(Model *model) {
    Backend *gpu = model->sides[SIDE_GPU].backend;
    if (model->logits_pinned) {
        gpu->unpin(gpu, model->fetched_logits);
    }
    if (model->sides[SIDE_HOST].weights_pinned) {
        gpu->unpin(gpu, model->sides[SIDE_HOST].weights);
    }
    pick_buffers_release(model);
    draft_head_release(model);
    release_side(&model->sides[SIDE_GPU]);
    expert_store_free(model->experts);
    release_side(&model->sides[SIDE_HOST]);
    budget_free(model->output_rows);
    budget_free(model->output_indexes);
    budget_free(model->fetched_logits);
    model->backend = NULL;
    model->experts = NULL;
    model->output_rows = NULL;
    model->output_indexes = NULL;
    model->fetched_logits = NULL;
    model->logits_pinned = false;
    model->info.device = NULL;
}
