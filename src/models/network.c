#include "models/network.h"

#include "base/checked.h"

size_t network_layer_state_size(const Network *network, const Backend *backend, StateKind kind) {
    const StateLayout *layout = &network->states[kind];
    if (layout->layers == 0) {
        return 0;
    }
    return kind == STATE_RECURRENT ? backend->delta_state_size(layout->delta)
                                   : backend->kv_page_size(layout->kv);
}

void network_keep_outputs(const Network *network, Step *step) {
    if (step->output_count == step->row_count) {
        return;
    }
    step->rows = step->output_rows;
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
    return arena_printf(network->arena, network->config.error, "%s.%s", prefix, name);
}

const char *network_layer_name(Network *network, size_t index) {
    if (!config_ok(network->config)) {
        return NULL;
    }
    return arena_printf(network->arena, network->config.error, "%s.layers.%zu", network->prefix,
                        index);
}

void network_add_weight(Network *network, DeclaredWeight weight) {
    DeclaredWeight *added = network_alloc(network, sizeof *added);
    if (!added) {
        return;
    }
    *added = weight;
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
        *added = (DeclaredBuffer){buffer, width, carried, network->buffers};
        network->buffers = added;
    }
}

void network_add_buffer(Network *network, float **buffer, size_t width) {
    add_buffer(network, buffer, width, false);
}

void network_add_carried_buffer(Network *network, float **buffer, size_t width) {
    add_buffer(network, buffer, width, true);
}
