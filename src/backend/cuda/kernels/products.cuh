// What the product kernels share: which part of a task a block has, and where its results go.
#pragma once

#include "backend/cuda/kernels/dequantize.cuh"
#include "backend/cuda/kernels/products.h"

struct Share {
    uint32_t matrix;
    uint32_t strip; // Within that matrix.
    TokenGroup group;
};

// A block with no tokens must still await its inputs.
DEVICE Share find_share(const ProductTask &task) {
    uint32_t strip = blockIdx.x / task.band;
    uint32_t group = blockIdx.y * task.band + blockIdx.x % task.band;
    Share share = {};
    while (!task.paired && share.matrix + 1 < task.count &&
           strip >= task.matrices[share.matrix + 1].first_strip) {
        share.matrix++;
    }
    share.strip = strip - task.matrices[share.matrix].first_strip;
    if (group >= task.group_count) {
        return share;
    }
    if (task.groups) {
        if (!task.groups_settled) {
            await_inputs();
        }
        uint4 words = __ldcg((const uint4 *)(task.groups + group));
        share.group = {words.x, words.y, words.z, 0};
    } else {
        share.group.first = group * task.group_tokens;
        share.group.count = min(task.group_tokens, task.tokens - share.group.first);
    }
    return share;
}

// Past the group's end it is the last one again.
DEVICE uint32_t token_of(const ProductTask &task, TokenGroup group, uint32_t index) {
    uint32_t place = group.first + min(index, group.count - 1);
    return task.grouped ? __ldcg(task.grouped + place) : place;
}

// In numbers.
DEVICE size_t input_offset(const ProductTask &task, uint32_t token) {
    return (size_t)(token / task.input_divisor) * task.blocks * BLOCK_COLUMNS;
}

// Past the matrix's end it is the last one again.
DEVICE const uint8_t *tile_at(const ProductTask &task, const ProductMatrix &matrix,
                              TokenGroup group, uint32_t tile) {
    size_t record = (size_t)min(tile, (matrix.rows - 1) / TILE_ROWS) * task.blocks;
    return matrix.data + group.expert * task.expert_size + record * matrix.format.size;
}

DEVICE uint32_t segment_shift(const ProductTask &task) {
    return 31 - __clz((int)task.segments);
}

DEVICE uint32_t segment_start(const ProductTask &task, uint32_t segment) {
    return segment * task.blocks >> segment_shift(task);
}

// Turns one row's sums into outputs.
struct RowFinisher {
    float factor;
    float bias;

    MEMBER RowFinisher(const ProductMatrix &matrix, uint32_t row, bool exact)
        : factor(exact ? 1.0F : sum_factor(matrix.format)),
          bias(matrix.bias && row < matrix.rows ? matrix.bias[row] : 0.0F) {
    }

    MEMBER float operator()(float sum) const {
        return fmaf(sum, factor, bias);
    }
};

DEVICE void store_output(const ProductTask &task, float *out, float value) {
    if (task.accumulate) {
        add_once(out, value);
    } else {
        *out = value;
    }
}

DEVICE void write_output(const ProductTask &task, const ProductMatrix &matrix, uint32_t token,
                         uint32_t row, float value) {
    if (task.soft_cap != 0) {
        value = task.soft_cap * tanhf(value / task.soft_cap);
    }
    if (task.gated) {
        value =
            nonlinear(value, NONLINEAR_GELU) * __ldcg(task.gated + token * task.gated_stride + row);
    }
    store_output(task, (float *)matrix.out + (size_t)token * matrix.rows + row, value);
}

DEVICE float hidden_value(const ProductTask &task, uint32_t row, float gate, float up) {
    return row < task.matrices[0].rows ? nonlinear(gate, (Nonlinearity)task.nonlinearity) * up
                                       : 0.0F;
}

DEVICE void write_hidden(const ProductTask &task, uint32_t token, uint32_t row, float gate,
                         float up) {
    uint16_t *out = (uint16_t *)task.matrices[0].out + (size_t)token * task.hidden_stride;
    out[row] = (uint16_t)pack_bf16(hidden_value(task, row, gate, up), 0);
}

DEVICE uint32_t result_rows(const ProductTask &task, const Share &share) {
    return task.paired ? task.hidden_stride : task.matrices[share.matrix].rows;
}

// Only a pair has an `up_sum`.
DEVICE void write_result(const ProductTask &task, const Share &share, uint32_t token, uint32_t row,
                         float sum, float up_sum) {
    const ProductMatrix *matrices = task.matrices + share.matrix;
    float value = RowFinisher(matrices[0], row, false)(sum);
    if (task.paired) {
        write_hidden(task, token, row, value, RowFinisher(matrices[1], row, false)(up_sum));
    } else {
        write_output(task, matrices[0], token, row, value);
    }
}
