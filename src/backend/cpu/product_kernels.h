// What the product kernels are given.
#pragma once

#include "backend/cpu/layout.h"

// Per-thread room for a kernel to unpack weights into, aligned to 64 bytes.
#define STAGE_SIZE (40 * KIB)

// sums[row][lane] += input[row][column] * strip[column][lane], a fused step a column, in order.
typedef struct {
    const void *strip;
    ScalarType scalar;
    size_t columns;
    const float *input;
    size_t input_stride;
    size_t rows;
    float *sums;
    size_t sums_stride;
    bool mxfp8;    // The strip is in that format, and `scalar` does not count.
    bool levels;   // The same for int8, as in compressed KV.
    bool all_bf16; // The strip is BF16, and the input has been rounded to that.
    // Levels have been fetched. Each of their columns asks for so many bytes of what comes next.
    const uint8_t *upcoming;
    size_t upcoming_stride;
} FloatProduct;

// Unless it is mxfp8.
static inline size_t float_column_size(const FloatProduct *product) {
    return STRIP * (product->levels ? 1 : scalar_size(product->scalar));
}

// The same for a strip of integer codes and quantized activations.
typedef struct {
    const uint8_t *strip;
    WeightFormat format;
    size_t columns;
    const Chunk *input;
    size_t chunk_stride; // Records from a row's chunk to its next.
    size_t rows;
    float *sums; // [rows][STRIP]
} AffineProduct;
