// Loads a model. Everything but the KV pages is allocated first, untouched; what the budget then
// has left decides the context. So the plan is the allocation itself, and is known before a weight
// is read.
#include "backend/cpu/cpu.h"
#include "base/checked.h"
#include "models/loaded.h"
#include "models/sequence.h"
#include "models/tied_head.h"
#include "models/weights.h"

#define DEFAULT_PREFILL_SIZE 512
#define MAX_PREFILL_SIZE 65536
#define MAX_OUTPUTS 32
// Kept from the KV cache for requests and replies: this much, or an eighth of what is left.
#define MOST_FOR_REQUESTS (256 * MIB)

static bool apply_options(Model *model, const ModelOptions *options, Error *error) {
    if (options->kv_bits != 0 && options->kv_bits != 16 && options->kv_bits != 32) {
        return error_set(error, ERROR_INVALID, "KV bits must be 16 or 32, not %zu",
                         options->kv_bits);
    }
    if (options->prefill_size > MAX_PREFILL_SIZE || options->context > NETWORK_MAX_CONTEXT) {
        return error_set(error, ERROR_INVALID,
                         "the prefill size may be at most %d, and the context %zu",
                         MAX_PREFILL_SIZE, NETWORK_MAX_CONTEXT);
    }
    Network *network = &model->network;
    for (StateKind kind = 0; kind < STATE_KINDS; kind++) {
        network->states[kind].kv.scalar = options->kv_bits == 32 ? SCALAR_F32 : SCALAR_F16;
    }
    size_t rows = options->prefill_size ? options->prefill_size : DEFAULT_PREFILL_SIZE;
    model->info =
        (ModelInfo){.family = network->family,
                    .device = model->backend->description,
                    .vocabulary = network->vocabulary,
                    .context = options->context ? options->context : network->trained_context,
                    .max_rows = rows,
                    .max_outputs = size_min(rows, MAX_OUTPUTS),
                    .weight_bytes = weights_size(network, model->backend, true)};
    return true;
}

static size_t buffer_size(const DeclaredBuffer *buffer, size_t rows) {
    return size_round_up(buffer->width * rows * sizeof(float), BUDGET_ALIGNMENT);
}

static bool allocate_buffers(Model *model, Error *error) {
    const ModelInfo *info = &model->info;
    model->rows = arena_alloc(&model->arena, info->max_rows * sizeof(Row), error);
    model->output_rows = arena_alloc(&model->arena, info->max_outputs * sizeof(Row), error);
    model->output_indexes = arena_alloc(&model->arena, info->max_outputs * sizeof(uint32_t), error);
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
static bool allocate_workspace(Model *model, Error *error) {
    Step step = model_empty_step(model, model->backend->rehearsal);
    uint32_t slot = (uint32_t)(model->info.context - 1);
    Row last = {.slot = slot, .last_visible = slot};
    for (size_t i = 0; i < model->info.max_rows; i++) {
        model_add_row(model, &step, last, i < model->info.max_outputs);
    }
    model->network.forward(&model->network, &step);
    return model->backend->reserve_workspace(model->backend, error);
}

static bool allocate(Model *model, Error *error) {
    size_t size = model->info.weight_bytes;
    model->weights = model->backend->alloc(model->backend, size, error);
    if (!model->weights) {
        return error_set(error, ERROR_MEMORY,
                         "the weights take %zu MiB, and %zu MiB of the %zu MiB limit are free; "
                         "use a quantized checkpoint, or raise --mem-limit",
                         size_div_up(size, MIB), budget_left(model->budget) / MIB,
                         model->budget->limit / MIB);
    }
    if (!allocate_buffers(model, error) || !allocate_workspace(model, error)) {
        return error_prefix(
            error, "no room for steps of %zu rows; lower --prefill-size or raise --mem-limit",
            model->info.max_rows);
    }
    return true;
}

static size_t state_cost(const Model *model, size_t tokens) {
    size_t cost = 0;
    for (StateKind kind = 0; kind < STATE_KINDS; kind++) {
        cost = size_add(cost, sequence_cost(model, kind, tokens, model->info.max_rows));
    }
    return cost;
}

static size_t largest_context(const Model *model, size_t room) {
    size_t tokens = 0;
    for (size_t more = NETWORK_MAX_CONTEXT; more >= KV_PAGE_TOKENS; more /= 2) {
        tokens += state_cost(model, tokens + more) <= room ? more : 0;
    }
    return tokens;
}

static bool choose_context(Model *model, const Log *log, Error *error) {
    size_t wanted = model->wanted_context;
    size_t left = budget_left(model->budget);
    size_t room = left - size_min(MOST_FOR_REQUESTS, left / 8);
    size_t fitting = largest_context(model, room);
    size_t trained = model->network.trained_context;
    if (fitting < size_max(wanted, 1)) {
        return error_set(
            error, ERROR_MEMORY,
            "a context of %zu tokens takes %zu MiB, and the %zu MiB limit leaves room for %zu tokens; "
            "lower --ctx-size or raise --mem-limit",
            wanted ? wanted : KV_PAGE_TOKENS,
            size_div_up(state_cost(model, size_max(wanted, 1)), MIB), model->budget->limit / MIB,
            fitting);
    }
    model->info.context = wanted ? wanted : size_min(trained, fitting);
    if (wanted > trained) {
        log_printf(log, LOG_WARNING, "the model was trained for %zu tokens of context, not %zu",
                   trained, wanted);
    } else if (!wanted && fitting < trained) {
        log_printf(log, LOG_WARNING, "memory limits the context to %zu of the model's %zu tokens",
                   fitting, trained);
    }
    return true;
}

static void log_plan(const Model *model, const Log *log) {
    const ModelInfo *info = &model->info;
    size_t used = model->budget->limit - budget_left(model->budget);
    size_t cache = state_cost(model, info->context);
    log_printf(log, LOG_INFO, "%s on the CPU: %s", info->family, info->device);
    log_printf(
        log, LOG_INFO,
        "memory: weights %zu + working %zu + context of %zu tokens %zu = %zu MiB; the limit is %zu MiB",
        info->weight_bytes / MIB, used / MIB - info->weight_bytes / MIB, info->context,
        size_div_up(cache, MIB), used / MIB + size_div_up(cache, MIB), model->budget->limit / MIB);
}

static bool prepare(Model *model, const char *folder, const ModelOptions *options, Error *error) {
    model->checkpoint = checkpoint_open(model->budget, folder, error);
    if (!model->checkpoint || !network_declare(&model->network, &model->arena,
                                               checkpoint_config(model->checkpoint), error)) {
        return false;
    }
    model->bindings = bind_weights(&model->network, model->checkpoint, error);
    if (!model->bindings ||
        !tied_head_check(&model->network, model->bindings, model->checkpoint, error)) {
        return false;
    }
    model->backend = cpu_backend_create(model->budget, options->isa, options->threads, error);
    return model->backend && apply_options(model, options, error) && allocate(model, error);
}

Model *model_prepare(Budget *budget, const char *folder, const ModelOptions *options,
                     Error *error) {
    Model *model = budget_alloc(budget, sizeof *model, error);
    if (!model) {
        return NULL;
    }
    *model =
        (Model){.budget = budget, .arena = {.budget = budget}, .wanted_context = options->context};
    if (!prepare(model, folder, options, error)) {
        model_free(model);
        return NULL;
    }
    return model;
}

bool model_finish(Model *model, const Log *log, Error *error) {
    if (!choose_context(model, log, error)) {
        return false;
    }
    log_plan(model, log);
    bool ok = weights_read(&model->network, model->bindings, model->backend, model->weights, true,
                           log, error);
    checkpoint_close(model->checkpoint);
    model->checkpoint = NULL;
    model->bindings = NULL;
    return ok;
}

Model *model_load(Budget *budget, const char *folder, const ModelOptions *options, const Log *log,
                  Error *error) {
    Model *model = model_prepare(budget, folder, options, error);
    if (model && !model_finish(model, log, error)) {
        model_free(model);
        return NULL;
    }
    return model;
}

void model_free(Model *model) {
    if (!model) {
        return;
    }
    if (model->backend) {
        model->backend->release(model->backend, model->weights);
        model->backend->release(model->backend, model->buffers);
        model->backend->destroy(model->backend);
    }
    checkpoint_close(model->checkpoint);
    arena_free(&model->arena);
    budget_free(model);
}

const ModelInfo *model_info(const Model *model) {
    return &model->info;
}
