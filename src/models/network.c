#include "models/network.h"

#include "base/checked.h"

void network_round_inputs(const Network *network) {
    for (const DeclaredWeight *weight = network->weights; weight; weight = weight->next) {
        if (weight->matrix) {
            weight->matrix->rounds_inputs = true;
        }
    }
}

size_t network_state_layers(const Network *network, Side side, StateKind kind) {
    const StateLayout *layout = &network->states[kind];
    return side == SIDE_HOST ? layout->host_layers : layout->layers - layout->host_layers;
}

KvFormat network_kv_format(const Network *network, StateKind kind, KvCoding coding) {
    KvFormat format = network->states[kind].kv;
    format.coding = kind == STATE_FULL ? coding : KV_PLAIN;
    return format;
}

size_t network_layer_state_size(const Network *network, const Backend *backend, StateKind kind,
                                KvCoding coding) {
    const StateLayout *layout = &network->states[kind];
    if (layout->layers == 0) {
        return 0;
    }
    if (kind != STATE_RECURRENT) {
        return backend->kv_page_size(network_kv_format(network, kind, coding));
    }
    return backend->delta_state_size(layout->delta) +
           layout->most_drafts * backend->delta_draft_size(layout->delta);
}

size_t network_state_preamble(const Network *network, Side side, StateKind kind) {
    Side last = network->host_layers == network->layer_count ? SIDE_HOST : SIDE_GPU;
    return side == last ? network->states[kind].preamble : 0;
}

size_t network_state_offset(const Network *network, const Step *step, StateKind kind,
                            KvCoding coding, size_t place) {
    size_t first = step->side == SIDE_GPU ? network->states[kind].host_layers : 0;
    return network_state_preamble(network, step->side, kind) +
           (place - first) * network_layer_state_size(network, step->backend, kind, coding);
}

static void enter_side(const Network *network, Step *step, Side side) {
    step->side = side;
    step->backend = step->sides[side].backend;
    step->operations = step->sides[side].operations;
    step->rows = step->sides[side].rows;
    for (const DeclaredBuffer *buffer = network->buffers; buffer; buffer = buffer->next) {
        *buffer->buffer = buffer->places[side];
    }
}

void network_run(const Network *network, Step *step) {
    enter_side(network, step, network->entry_side);
    network->forward(network, step);
}

static void carry_over(const Network *network, const Step *step, Side side) {
    Backend *gpu = step->sides[SIDE_GPU].backend;
    for (const DeclaredBuffer *buffer = network->buffers; buffer; buffer = buffer->next) {
        if (buffer->carried) {
            gpu->copy(gpu, buffer->places[side], buffer->places[step->side],
                      step->row_count * buffer->width * sizeof(float));
        }
    }
    if (side == SIDE_HOST) {
        Error error; // A failure lasts, so the end of the step reports it.
        gpu->finish(gpu, &error);
    }
}

// The last layer that keeps state is on the head's side, so the step has all its rows here.
void network_enter_layer(const Network *network, Step *step, size_t index) {
    Side side = index < network->host_layers ? SIDE_HOST : SIDE_GPU;
    if (side == step->side) {
        return;
    }
    if (!step->is_dry) {
        carry_over(network, step, side);
    }
    enter_side(network, step, side);
}

void network_keep_outputs(const Network *network, Step *step) {
    if (step->output_count == step->row_count) {
        return;
    }
    step->rows = step->output_rows;
    step->is_two_way = false;
    step->row_count = step->output_count;
    for (const DeclaredBuffer *buffer = network->buffers; buffer; buffer = buffer->next) {
        if (buffer->carried) {
            STEP_RUN(step, keep_rows, *buffer->buffer, buffer->width, step->output_indexes,
                     step->output_count);
        }
    }
}

void *network_alloc(Network *network, size_t size) {
    if (!config_ok(network->config)) {
        return NULL;
    }
    return arena_alloc(network->arena, size, network->config.error);
}

const char *network_name(Network *network, const char *prefix, const char *name) {
    if (!config_ok(network->config)) {
        return NULL;
    }
    return arena_printf(network->arena, network->config.error, "%s%s%s", prefix, *prefix ? "." : "",
                        name);
}

const char *network_start_layer(Network *network, size_t index) {
    network->declared_layer = index;
    if (!config_ok(network->config)) {
        return NULL;
    }
    return arena_printf(network->arena, network->config.error, "%s%slayers.%zu", network->prefix,
                        *network->prefix ? "." : "", index);
}

size_t network_add_state(Network *network, StateKind kind) {
    DeclaredState *added = network_alloc(network, sizeof *added);
    if (added) {
        *added = (DeclaredState){network->declared_layer, kind, network->keepers};
        network->keepers = added;
    }
    return network->states[kind].layers++;
}

size_t network_borrow_state(Network *network, StateKind kind) {
    const DeclaredState *lender = network->keepers;
    while (lender && lender->kind != kind) {
        lender = lender->next;
    }
    if (lender) {
        network->joined_layers =
            size_max(network->joined_layers, network->layer_count - lender->layer);
    }
    return network->states[kind].layers - 1;
}

void network_add_weight(Network *network, DeclaredWeight weight) {
    DeclaredWeight *added = network_alloc(network, sizeof *added);
    if (!added) {
        return;
    }
    *added = weight;
    added->layer = network->declared_layer;
    added->spec.stack = weight.bank ? weight.bank->count : 1;
    if (weight.matrix) {
        *weight.matrix = (Matrix){.rows = weight.spec.rows, .columns = weight.spec.columns};
    }
    *(network->last_weight ? &network->last_weight->next : &network->weights) = added;
    network->last_weight = added;
    network->weight_count++;
}

static WeightSpec spec_of(const char *module, WeightRole role, size_t rows, size_t columns) {
    return (WeightSpec){.module = module, .role = role, .rows = rows, .columns = columns};
}

void network_add_embedding(Network *network, Matrix *table, const char *module, size_t rows,
                           size_t columns) {
    network_add_weight(network, (DeclaredWeight){spec_of(module, WEIGHT_EMBEDDING, rows, columns),
                                                 .matrix = table});
}

void network_add_linear(Network *network, Matrix *matrix, const char *module, size_t rows,
                        size_t columns, bool has_bias) {
    network_add_weight(
        network, (DeclaredWeight){spec_of(module, WEIGHT_MATRIX, rows, columns), .matrix = matrix});
    if (has_bias) {
        network_add_weight(network, (DeclaredWeight){spec_of(module, WEIGHT_BIAS, 1, rows),
                                                     .vector = &matrix->bias});
    }
}

void network_add_router(Network *network, Matrix *matrix, const char *module, size_t rows,
                        size_t columns) {
    WeightSpec spec = spec_of(module, WEIGHT_MATRIX, rows, columns);
    spec.is_router = true;
    network_add_weight(network, (DeclaredWeight){spec, .matrix = matrix});
}

void network_add_parameter(Network *network, float **vector, const char *name, size_t count) {
    network_add_weight(
        network, (DeclaredWeight){spec_of(name, WEIGHT_PARAMETER, 1, count), .vector = vector});
}

void network_add_norm(Network *network, Norm *norm, const char *module, size_t width,
                      NormStyle style) {
    norm->epsilon = style.epsilon;
    WeightSpec spec = spec_of(module, WEIGHT_NORM, 1, width);
    network_add_weight(network,
                       (DeclaredWeight){spec, .vector = &norm->weight, .centred = style.centred});
}

void network_add_unused(Network *network, const char *module) {
    UnusedModule *added = network_alloc(network, sizeof *added);
    if (added) {
        *added = (UnusedModule){module, network->unused};
        network->unused = added;
    }
}

static void add_buffer(Network *network, float **buffer, size_t width, bool carried) {
    for (DeclaredBuffer *known = network->buffers; known; known = known->next) {
        if (known->buffer == buffer) {
            known->width = size_max(known->width, width);
            return;
        }
    }
    DeclaredBuffer *added = network_alloc(network, sizeof *added);
    if (added) {
        *added = (DeclaredBuffer){buffer, width, carried, .next = network->buffers};
        network->buffers = added;
    }
}

void network_add_buffer(Network *network, float **buffer, size_t width) {
    add_buffer(network, buffer, width, false);
}

void network_add_carried_buffer(Network *network, float **buffer, size_t width) {
    add_buffer(network, buffer, width, true);
}
