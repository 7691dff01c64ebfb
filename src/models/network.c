#include "models/network.h"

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

static void add_weight(Network *network, DeclaredWeight weight) {
    DeclaredWeight *added = network_alloc(network, sizeof *added);
    if (!added) {
        return;
    }
    *added = weight;
    *(network->last_weight ? &network->last_weight->next : &network->weights) = added;
    network->last_weight = added;
    network->weight_count++;
}

void network_add_embedding(Network *network, Matrix *table, const char *module, size_t rows,
                           size_t columns) {
    *table = (Matrix){.rows = rows, .columns = columns};
    add_weight(network, (DeclaredWeight){{module, WEIGHT_EMBEDDING, rows, columns, .stack = 1},
                                         .matrix = table});
}

void network_add_linear(Network *network, Matrix *matrix, const char *module, size_t rows,
                        size_t columns, bool has_bias) {
    *matrix = (Matrix){.rows = rows, .columns = columns};
    add_weight(network, (DeclaredWeight){{module, WEIGHT_MATRIX, rows, columns, .stack = 1},
                                         .matrix = matrix});
    if (has_bias) {
        add_weight(network, (DeclaredWeight){{module, WEIGHT_BIAS, 1, rows, .stack = 1},
                                             .vector = &matrix->bias});
    }
}

void network_add_norm(Network *network, Norm *norm, const char *module, size_t width,
                      float epsilon) {
    norm->epsilon = epsilon;
    add_weight(network, (DeclaredWeight){{module, WEIGHT_NORM, 1, width, .stack = 1},
                                         .vector = &norm->weight});
}

void network_add_buffer(Network *network, float **buffer, size_t width) {
    DeclaredBuffer *added = network_alloc(network, sizeof *added);
    if (added) {
        *added = (DeclaredBuffer){buffer, width, network->buffers};
        network->buffers = added;
    }
}
