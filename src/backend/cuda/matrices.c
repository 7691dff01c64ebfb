// Lays matrices out as records, and looks up their rows.
#include "backend/cuda/matrices.h"

_Static_assert(STORED_ROWS_MULTIPLE % TILE_ROWS == 0, "rows are loaded in whole tiles");

static CodeKind code_kind(WeightFormat format) {
    switch (format.encoding) {
    case ENCODING_AFFINE:
        return CODES_INTEGER;
    case ENCODING_MXFP4:
    case ENCODING_NVFP4:
        return CODES_E2M1;
    case ENCODING_MXFP8:
        return CODES_E4M3;
    case ENCODING_FLOAT:
        break;
    }
    return format.scalar == SCALAR_F32   ? CODES_F32
           : format.scalar == SCALAR_F16 ? CODES_F16
                                         : CODES_BF16;
}

static ScaleKind scale_kind(WeightFormat format) {
    if (format.encoding != ENCODING_AFFINE) {
        return format.encoding == ENCODING_NVFP4 ? SCALES_E4M3 : SCALES_E8M0;
    }
    return format.scalar == SCALAR_F32   ? SCALES_F32
           : format.scalar == SCALAR_F16 ? SCALES_F16
                                         : SCALES_BF16;
}

RecordFormat record_format(WeightFormat format) {
    RecordFormat record = {.codes = code_kind(format)};
    if (format.encoding == ENCODING_FLOAT) {
        record.bits = (uint8_t)(8 * scalar_size(format.scalar));
    } else {
        record.bits = (uint8_t)format.bits;
        record.scales = scale_kind(format);
        record.parts = (uint8_t)size_div_up(BLOCK_COLUMNS, format.group);
        record.entry_size =
            (uint16_t)((format.encoding == ENCODING_AFFINE ? 4 : 2) * format_scale_size(format));
    }
    record.size = (uint16_t)(TILE_ROWS * BLOCK_COLUMNS * record.bits / 8 +
                             record.parts * 8 * record.entry_size);
    return record;
}

static size_t tile_size(const Matrix *matrix) {
    return matrix_blocks(matrix) * record_format(matrix->format).size;
}

size_t cuda_matrix_size(const Matrix *matrix) {
    return size_mul(size_div_up(matrix->rows, TILE_ROWS), tile_size(matrix));
}

static DeviceMatrix device_matrix(const Matrix *matrix) {
    return (DeviceMatrix){matrix->data, (uint32_t)matrix->rows, (uint32_t)matrix->columns,
                          record_format(matrix->format)};
}

static size_t stored_tile_size(const Matrix *matrix) {
    return TILE_ROWS *
           (stored_weight_bytes(matrix) + stored_scale_bytes(matrix) + stored_bias_bytes(matrix));
}

void matrix_rehearse_loading(Cuda *cuda, const Matrix *matrix) {
    if (cuda->rehearses) {
        carve(&(Carver){cuda, AREA_SCRATCH, 0}, stored_tile_size(matrix));
    }
}

// Copies rows of one tensor to `*next`, and moves that on.
static const uint8_t *stage(Cuda *cuda, uint8_t **next, const void *tensor, size_t row_size,
                            size_t first, size_t count) {
    uint8_t *start = *next;
    if (row_size > 0) {
        driver_copy(cuda->driver, STREAM_COMPUTE, start, (const uint8_t *)tensor + first * row_size,
                    count * row_size);
    }
    *next += count * row_size;
    return start;
}

// `first` counts within `rows`.
static void load_part(Cuda *cuda, const Matrix *matrix, const StoredRows *rows, size_t first,
                      size_t count) {
    uint8_t *next = cuda->areas[AREA_SCRATCH].memory;
    PackTask task = {.matrix = device_matrix(matrix), .group = matrix->format.group};
    task.matrix.data += (rows->first + first) / TILE_ROWS * tile_size(matrix);
    task.matrix.rows = (uint32_t)count;
    task.weights = stage(cuda, &next, rows->weights, stored_weight_bytes(matrix), first, count);
    task.scales = stage(cuda, &next, rows->scales, stored_scale_bytes(matrix), first, count);
    task.biases = stage(cuda, &next, rows->biases, stored_bias_bytes(matrix), first, count);
    size_t records = size_div_up(count, TILE_ROWS) * matrix_blocks(matrix);
    launch_pack_records(
        cuda, grid_of(size_div_up(records, RECORD_THREADS / WARP_LANES), 1, RECORD_THREADS), &task);
    launches_run(cuda);
}

void cuda_load_rows(Backend *backend, const Matrix *matrix, const StoredRows *rows) {
    Cuda *cuda = cuda_of(backend);
    size_t most = cuda->areas[AREA_SCRATCH].size / stored_tile_size(matrix) * TILE_ROWS;
    if (most == 0 || cuda->rehearses) {
        driver_fail(cuda->driver, "a matrix is loaded that was not rehearsed");
        return;
    }
    launches_run(cuda);
    for (size_t first = 0; first < rows->count; first += most) {
        load_part(cuda, matrix, rows, first, size_min(most, rows->count - first));
    }
}

void cuda_embed(Backend *backend, const Matrix *table, const Row *rows, size_t count, float factor,
                float *out) {
    Cuda *cuda = cuda_of(backend);
    matrix_rehearse_loading(cuda, table);
    EmbedTask task = {device_matrix(table), step_rows(cuda, rows, count), out, .factor = factor};
    launch_embed_rows(
        cuda, grid_of(count, size_div_up(table->columns, RECORD_THREADS), RECORD_THREADS), &task);
}
