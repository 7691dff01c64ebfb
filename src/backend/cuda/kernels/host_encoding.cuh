// Encodes activations as the CPU's `quantize` kernel does.
#pragma once

#include "backend/cpu/exact_steps.h"
#include "backend/cuda/kernels/host_weights.h"
#include "backend/cuda/kernels/intrinsics.cuh"

DEVICE uint8_t *row_at(const EncodedRows &rows, uint32_t row) {
    return rows.data + (size_t)row * rows.stride;
}

// All lanes of a warp call it, and neighbours hold neighbouring columns of a block.
DEVICE void write_quantized(const EncodedRows &out, uint32_t row, uint32_t column,
                            const float values[QUANTIZED_A_THREAD], bool real) {
    uint32_t lanes = out.block / QUANTIZED_A_THREAD;
    uint32_t largest = 0;
#pragma unroll
    for (uint32_t i = 0; i < QUANTIZED_A_THREAD; i++) {
        largest = max(largest, f32_to_bits(values[i]) & MAGNITUDE_MASK);
    }
    for (uint32_t distance = 1; distance < lanes; distance *= 2) {
        largest = max(largest, __shfl_xor_sync(~0U, largest, distance));
    }
    float step = block_scale(largest);
    float inverse = 1.0F / step;
    uint32_t codes = 0;
    int32_t sum = 0;
#pragma unroll
    for (uint32_t i = 0; i < QUANTIZED_A_THREAD; i++) {
        int8_t code = activation_code(values[i], inverse);
        codes |= (uint32_t)(uint8_t)code << 8 * i;
        sum += code;
    }
    for (uint32_t distance = 1; distance < lanes; distance *= 2) {
        sum += __shfl_xor_sync(~0U, sum, distance);
    }
    if (!real) {
        return;
    }
    *(uint32_t *)(row_at(out, row) + column) = codes;
    if ((column & (out.block - 1)) == 0) {
        float2 *scales = (float2 *)(row_at(out, row) + out.scales_offset);
        scales[column / out.block] = make_float2(step, block_summary(step, sum).sum);
    }
}
