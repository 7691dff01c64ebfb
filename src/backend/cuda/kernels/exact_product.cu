// For F32 matrices, which are rare but let a model be compared closely with its oracle.
#include "backend/cuda/kernels/products.cuh"

#define EXACT_TOKENS 8

// Of one row with the tokens from `first` on. Lane i gets the sum for token first + i.
DEVICE float multiply_row(const ProductTask &task, const ProductMatrix &matrix, TokenGroup group,
                          uint32_t row, uint32_t first) {
    const uint8_t *tile = tile_at(task, matrix, group, row / TILE_ROWS);
    uint32_t count = min(group.count - first, (uint32_t)EXACT_TOKENS);
    const float *inputs[EXACT_TOKENS];
    float sums[EXACT_TOKENS] = {};
#pragma unroll
    for (uint32_t i = 0; i < EXACT_TOKENS; i++) {
        inputs[i] =
            (const float *)task.input + input_offset(task, token_of(task, group, first + i));
    }
    for (uint32_t column = lane_index(); column < task.blocks * BLOCK_COLUMNS;
         column += WARP_LANES) {
        float weight = exact_weight(matrix.format, tile, row, column);
#pragma unroll
        for (uint32_t i = 0; i < EXACT_TOKENS; i++) {
            sums[i] = fmaf(weight, inputs[i][column], sums[i]);
        }
    }
    float own = 0;
#pragma unroll
    for (uint32_t i = 0; i < EXACT_TOKENS; i++) {
        float sum = i < count ? warp_sum(sums[i]) : 0.0F;
        own = lane_index() == i ? sum : own;
    }
    return RowFinisher(matrix, row, true)(own);
}

DEVICE void write_row(const ProductTask &task, const Share &share, uint32_t row, uint32_t first) {
    const ProductMatrix &matrix = task.matrices[share.matrix];
    float value = multiply_row(task, matrix, share.group, row, first);
    float up = task.paired ? multiply_row(task, task.matrices[1], share.group, row, first) : 0.0F;
    if (lane_index() >= min(share.group.count - first, (uint32_t)EXACT_TOKENS)) {
        return;
    }
    uint32_t token = token_of(task, share.group, first + lane_index());
    if (task.paired) {
        ((float *)matrix.out)[(size_t)token * task.hidden_stride + row] =
            hidden_value(task, row, value, up);
    } else {
        write_output(task, matrix, token, row, value);
    }
}

KERNEL(multiply_exact, ProductTask, EXACT_THREADS, 1) {
    await_inputs();
    release_next();
    Share share = find_share(task);
    uint32_t rows = task.paired ? task.hidden_stride : task.matrices[share.matrix].rows;
    uint32_t end = min(rows, (share.strip + 1) * TILE_ROWS);
    for (uint32_t row = share.strip * TILE_ROWS + warp_index(); row < end;
         row += EXACT_THREADS / WARP_LANES) {
        for (uint32_t first = 0; first < share.group.count; first += EXACT_TOKENS) {
            write_row(task, share, row, first);
        }
    }
}
