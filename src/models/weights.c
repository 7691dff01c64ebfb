#include "models/weights.h"

#include "base/checked.h"
#include "base/system.h"

// Enough for efficient reads, and little enough to be still in the cache when it is packed.
#define READ_SIZE (8 * MIB)
#define SECONDS_BETWEEN_REPORTS 1.0

static size_t placed_size(const DeclaredWeight *weight, const Backend *backend) {
    size_t size = weight->matrix ? backend->matrix_size(weight->matrix)
                                 : weight->spec.columns * sizeof(float);
    return size_round_up(size, BUDGET_ALIGNMENT);
}

size_t weights_size(const Network *network, const Backend *backend) {
    size_t size = 0;
    for (const DeclaredWeight *weight = network->weights; weight; weight = weight->next) {
        size = size_add(size, placed_size(weight, backend));
    }
    return size;
}

static size_t stored_row_size(const Matrix *matrix) {
    return stored_weight_bytes(matrix) + 2 * stored_scale_bytes(matrix);
}

static size_t rows_a_read(const Matrix *matrix) {
    size_t runs = size_max(1, READ_SIZE / stored_row_size(matrix) / STORED_ROWS_MULTIPLE);
    return size_min(matrix->rows, runs * STORED_ROWS_MULTIPLE);
}

static size_t staging_size(const Network *network) {
    size_t size = 0;
    for (const DeclaredWeight *weight = network->weights; weight; weight = weight->next) {
        const Matrix *matrix = weight->matrix;
        size = size_max(size, matrix ? rows_a_read(matrix) * stored_row_size(matrix)
                                     : 2 * weight->spec.columns * sizeof(float));
    }
    return size;
}

static bool read_rows(const Tensor *tensor, const StoredRows *rows, size_t row_size, void *out,
                      Error *error) {
    if (!tensor) {
        return true;
    }
    size_t offset = rows->first * row_size;
    size_t size = rows->count * row_size;
    bool ok = tensor_read(tensor, offset, size, out, error);
    system_drop_cached(tensor->descriptor, tensor->offset + offset, size);
    return ok;
}

static bool read_matrix(const Binding *binding, Backend *backend, uint8_t *staging, Error *error) {
    const Matrix *matrix = binding->weight->matrix;
    size_t weight_size = stored_weight_bytes(matrix);
    size_t scale_size = stored_scale_bytes(matrix);
    size_t most = rows_a_read(matrix);
    uint8_t *scales = staging + most * weight_size;
    uint8_t *biases = scales + most * scale_size;
    for (size_t first = 0; first < matrix->rows; first += most) {
        StoredRows rows = {first, size_min(most, matrix->rows - first), staging, scales, biases};
        if (!read_rows(binding->values, &rows, weight_size, staging, error) ||
            !read_rows(binding->scales, &rows, scale_size, scales, error) ||
            !read_rows(binding->biases, &rows, scale_size, biases, error)) {
            return false;
        }
        backend->load_rows(backend, matrix, &rows);
    }
    return true;
}

static bool read_vector(const Binding *binding, Backend *backend, float *staging, Error *error) {
    const Tensor *tensor = binding->values;
    size_t count = binding->weight->spec.columns;
    if (!tensor_read(tensor, 0, tensor->size, staging + count, error)) {
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        staging[i] = scalar_load((ScalarType)tensor->type, staging + count, i);
    }
    backend->copy(backend, *binding->weight->vector, staging, count * sizeof *staging);
    return true;
}

static bool read_weight(const Binding *binding, Backend *backend, void *place, void *staging,
                        Error *error) {
    if (binding->weight->matrix) {
        binding->weight->matrix->data = place;
        return read_matrix(binding, backend, staging, error);
    }
    *binding->weight->vector = place;
    return read_vector(binding, backend, staging, error);
}

bool weights_read(const Network *network, const Binding *bindings, Backend *backend, void *memory,
                  const Log *log, Error *error) {
    void *staging = budget_alloc(network->arena->budget, staging_size(network), error);
    size_t total = weights_size(network, backend);
    size_t offset = 0;
    double reported = system_seconds();
    bool ok = staging != NULL;
    for (size_t i = 0; ok && i < network->weight_count; i++) {
        ok = read_weight(&bindings[i], backend, (uint8_t *)memory + offset, staging, error);
        offset += placed_size(bindings[i].weight, backend);
        if (system_seconds() - reported > SECONDS_BETWEEN_REPORTS) {
            log_printf(log, LOG_PROGRESS, "reading weights: %zu of %zu MiB", offset / MIB,
                       total / MIB);
            reported = system_seconds();
        }
    }
    budget_free(staging);
    return ok;
}
