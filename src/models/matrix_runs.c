#include "models/matrix_runs.h"

#include "base/checked.h"
#include "models/affine.h"

// Most experts' matrices are one run, and so need only one small read each for scales and biases.
#define RUN_SIZE (4 * MIB)

static size_t row_size(const Matrix *matrix) {
    return stored_weight_bytes(matrix) + stored_scale_bytes(matrix) + stored_bias_bytes(matrix);
}

static size_t rows_a_run(const Matrix *matrix) {
    size_t multiples = size_max(1, RUN_SIZE / row_size(matrix) / STORED_ROWS_MULTIPLE);
    return size_min(matrix->rows, multiples * STORED_ROWS_MULTIPLE);
}

static StoredRows rows_of_run(const Matrix *matrix, size_t run) {
    size_t most = rows_a_run(matrix);
    return (StoredRows){.first = run * most, .count = size_min(most, matrix->rows - run * most)};
}

size_t matrix_stored_size(const Matrix *matrix) {
    return size_mul(matrix->rows, row_size(matrix));
}

size_t matrix_run_count(const Matrix *matrix) {
    return size_div_up(matrix->rows, rows_a_run(matrix));
}

size_t matrix_run_staging(const Matrix *matrix) {
    return parcel_staging(size_mul(rows_a_run(matrix), row_size(matrix)));
}

bool matrix_add_files(TensorReader *reader, const StoredMatrix *stored, Error *error) {
    return tensor_reader_add_file(reader, stored->values, error) &&
           tensor_reader_add_file(reader, stored->scales, error) &&
           tensor_reader_add_file(reader, stored->biases, error);
}

bool matrix_run_submit(TensorReader *reader, const Matrix *matrix, const StoredMatrix *stored,
                       size_t run) {
    StoredRows rows = rows_of_run(matrix, run);
    size_t first = stored->first_row + rows.first;
    size_t values = stored_weight_bytes(matrix);
    size_t scales = stored_scale_bytes(matrix);
    size_t biases = stored_bias_bytes(matrix);
    Parcel parcel = {{
        {stored->values, first * values, rows.count * values},
        {stored->scales, first * scales, rows.count * scales},
        {stored->biases, first * biases, rows.count * biases},
    }};
    return tensor_reader_submit(reader, &parcel);
}

bool matrix_run_load(TensorReader *reader, Backend *backend, const Matrix *matrix, size_t run,
                     Error *error) {
    const void *parts[PARCEL_PARTS];
    if (!tensor_reader_wait(reader, parts, error)) {
        return false;
    }
    StoredRows rows = rows_of_run(matrix, run);
    rows.weights = parts[0];
    rows.scales = parts[1];
    rows.biases = parts[2];
    backend->load_rows(backend, matrix, &rows);
    tensor_reader_release(reader);
    return true;
}

static void narrow_rows(const void *floats, ScalarType type, const Matrix *matrix, StoredRows *rows,
                        uint8_t *room) {
    WeightFormat format = matrix->format;
    uint8_t *scales = room + rows->count * stored_weight_bytes(matrix);
    uint8_t *biases = scales + rows->count * stored_scale_bytes(matrix);
    for (size_t group = 0; group < rows->count * matrix->columns / format.group; group++) {
        float values[AFFINE_MAX_GROUP];
        size_t first = group * format.group;
        for (size_t i = 0; i < format.group; i++) {
            values[i] = scalar_load(type, floats, first + i);
        }
        AffineGroup grid = affine_quantize((AffineFormat){format.bits, format.group}, values,
                                           room + first / 8 * format.bits);
        scalar_store(format.scalar, scales, group, grid.scale);
        scalar_store(format.scalar, biases, group, grid.bias);
    }
    rows->weights = room;
    rows->scales = scales;
    rows->biases = biases;
}

bool matrix_run_narrow(TensorReader *reader, Backend *backend, const Matrix *stored,
                       const Matrix *matrix, size_t run, void *room, Error *error) {
    const void *parts[PARCEL_PARTS];
    if (!tensor_reader_wait(reader, parts, error)) {
        return false;
    }
    StoredRows rows = rows_of_run(stored, run);
    narrow_rows(parts[0], stored->format.scalar, matrix, &rows, room);
    tensor_reader_release(reader);
    backend->load_rows(backend, matrix, &rows);
    return true;
}
