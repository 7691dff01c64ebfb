#include "models/weights.h"

#include "base/checked.h"
#include "base/system.h"

// Enough for efficient reads, and little enough to be still in the cache when it is packed.
#define READ_SIZE (8 * MIB)
#define SECONDS_BETWEEN_REPORTS 1.0

static size_t vector_length(const DeclaredWeight *weight) {
    return weight->spec.rows * weight->spec.columns;
}

// A bank's memory is counted with its first matrix.
static size_t placed_size(const DeclaredWeight *weight, const Backend *backend, bool with_experts) {
    const ExpertBank *bank = weight->bank;
    if (bank) {
        return with_experts && weight->matrix == bank->matrices
                   ? size_mul(bank->count, bank->block_size)
                   : 0;
    }
    size_t size = weight->matrix ? backend->matrix_size(weight->matrix)
                                 : vector_length(weight) * sizeof(float);
    return size_round_up(size, BUDGET_ALIGNMENT);
}

static void lay_out_bank(ExpertBank *bank, const Backend *backend) {
    bank->block_size = 0;
    for (size_t which = 0; which < EXPERT_MATRICES; which++) {
        bank->offsets[which] = bank->block_size;
        bank->block_size +=
            size_round_up(backend->matrix_size(&bank->matrices[which]), BUDGET_ALIGNMENT);
    }
}

size_t weights_size(const Network *network, const Backend *backend, bool with_experts) {
    for (size_t i = 0; i < network->bank_count; i++) {
        lay_out_bank(network->banks[i], backend);
    }
    size_t size = 0;
    for (const DeclaredWeight *weight = network->weights; weight; weight = weight->next) {
        size = size_add(size, placed_size(weight, backend, with_experts));
    }
    return size;
}

static size_t stored_row_size(const Matrix *matrix) {
    return stored_weight_bytes(matrix) + stored_scale_bytes(matrix) + stored_bias_bytes(matrix);
}

static size_t rows_a_read(const Matrix *matrix) {
    size_t runs = size_max(1, READ_SIZE / stored_row_size(matrix) / STORED_ROWS_MULTIPLE);
    return size_min(matrix->rows, runs * STORED_ROWS_MULTIPLE);
}

size_t weights_staging_size(const Network *network) {
    size_t size = 0;
    for (const DeclaredWeight *weight = network->weights; weight; weight = weight->next) {
        const Matrix *matrix = weight->matrix;
        size = size_max(size, matrix ? rows_a_read(matrix) * stored_row_size(matrix)
                                     : 2 * vector_length(weight) * sizeof(float));
    }
    return size;
}

static bool read_rows(const Tensor *tensor, size_t first, size_t count, size_t row_size, void *out,
                      Error *error) {
    if (!tensor) {
        return true;
    }
    bool ok = tensor_read(tensor, first * row_size, count * row_size, out, error);
    system_drop_cached(tensor->descriptor, tensor->offset + first * row_size, count * row_size);
    return ok;
}

static bool read_matrix(const Matrix *matrix, const StoredMatrix *stored, Backend *backend,
                        uint8_t *staging, Error *error) {
    size_t most = rows_a_read(matrix);
    uint8_t *scales = staging + most * stored_weight_bytes(matrix);
    uint8_t *biases = scales + most * stored_scale_bytes(matrix);
    for (size_t first = 0; first < matrix->rows; first += most) {
        StoredRows rows = {first, size_min(most, matrix->rows - first), staging, scales, biases};
        size_t row = stored->first_row + first;
        if (!read_rows(stored->values, row, rows.count, stored_weight_bytes(matrix), staging,
                       error) ||
            !read_rows(stored->scales, row, rows.count, stored_scale_bytes(matrix), scales,
                       error) ||
            !read_rows(stored->biases, row, rows.count, stored_bias_bytes(matrix), biases, error)) {
            return false;
        }
        backend->load_rows(backend, matrix, &rows);
    }
    return true;
}

// A convolution is stored a channel at a time, and wanted a tap at a time.
static bool read_vector(const Binding *binding, Backend *backend, float *staging, Error *error) {
    const Tensor *tensor = binding->stored->values;
    WeightSpec spec = binding->weight->spec;
    size_t count = vector_length(binding->weight);
    if (!tensor_read(tensor, 0, tensor->size, staging + count, error)) {
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        float value = scalar_load((ScalarType)tensor->type, staging + count, i);
        staging[i % spec.columns * spec.rows + i / spec.columns] =
            binding->adds_one ? 1 + value : value;
    }
    backend->copy(backend, *binding->weight->vector, staging, count * sizeof *staging);
    return true;
}

static bool read_experts(const Binding *binding, Backend *backend, void *place, void *staging,
                         Error *error) {
    ExpertBank *bank = binding->weight->bank;
    size_t which = (size_t)(binding->weight->matrix - bank->matrices);
    if (which == 0) {
        bank->blocks = place;
    }
    for (size_t expert = 0; expert < bank->count; expert++) {
        Matrix matrix =
            expert_matrix(bank, (uint8_t *)bank->blocks + expert * bank->block_size, which);
        if (!read_matrix(&matrix, &binding->stored[expert], backend, staging, error)) {
            return false;
        }
    }
    return true;
}

static bool read_weight(const Binding *binding, Backend *backend, void *place, void *staging,
                        Error *error) {
    const DeclaredWeight *weight = binding->weight;
    if (weight->bank) {
        return read_experts(binding, backend, place, staging, error);
    }
    if (weight->matrix) {
        weight->matrix->data = place;
        return read_matrix(weight->matrix, binding->stored, backend, staging, error);
    }
    *weight->vector = place;
    return read_vector(binding, backend, staging, error);
}

bool weights_read(const Network *network, const Binding *bindings, Backend *backend, void *memory,
                  bool with_experts, const Log *log, Error *error) {
    void *staging = budget_alloc(network->arena->budget, weights_staging_size(network), error);
    size_t total = weights_size(network, backend, with_experts);
    size_t offset = 0;
    double reported = system_seconds();
    bool ok = staging != NULL;
    for (size_t i = 0; ok && i < network->weight_count; i++) {
        if (with_experts || !bindings[i].weight->bank) {
            ok = read_weight(&bindings[i], backend, (uint8_t *)memory + offset, staging, error);
        }
        offset += placed_size(bindings[i].weight, backend, with_experts);
        if (system_seconds() - reported > SECONDS_BETWEEN_REPORTS) {
            log_printf(log, LOG_PROGRESS, "reading weights: %zu of %zu MiB", offset / MIB,
                       total / MIB);
            reported = system_seconds();
        }
    }
    budget_free(staging);
    return ok;
}
