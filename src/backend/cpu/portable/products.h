// Products with a strip of weights.
#pragma once

#include "backend/cpu/packing.h"
#include "backend/cpu/portable/elementwise.h"

static float strip_number(const FloatProduct *product, size_t lane, size_t column) {
    if (product->levels) {
        return ((const int8_t *)product->strip)[column * STRIP + lane];
    }
    return product->mxfp8 ? strip_read_mxfp8(product->strip, lane, column)
                          : scalar_load(product->scalar, product->strip, column * STRIP + lane);
}

static void multiply_float(const FloatProduct *product, void *stage) {
    float *weights = stage;
    for (size_t column = 0; column < product->columns; column++) {
        for (size_t lane = 0; lane < STRIP; lane++) {
            weights[lane] = strip_number(product, lane, column);
        }
        for (size_t row = 0; row < product->rows; row++) {
            add_scaled(product->sums + row * product->sums_stride, weights,
                       product->input[row * product->input_stride + column], STRIP);
        }
    }
}

// Adds one row's group, which starts at column `first`, a block at a time.
static float add_group(const AffineProduct *product, const AffineGroup *group, size_t first,
                       size_t row, float sum) {
    size_t block = activation_block(product->format);
    const Chunk *chunk = &product->input[first / CHUNK_COLUMNS * product->chunk_stride + row];
    for (size_t start = 0; start < product->format.group; start += block) {
        size_t at = first % CHUNK_COLUMNS + start;
        int32_t dot = 0;
        for (size_t i = 0; i < block; i++) {
            dot += group->codes[start + i] * chunk->codes[at + i];
        }
        BlockScale activations = chunk->blocks[at / block];
        sum = fmaf((float)dot * activations.scale, group->scale, sum);
        sum = fmaf(activations.sum, group->bias, sum);
    }
    return sum;
}

static void multiply_affine(const AffineProduct *product, void *stage) {
    AffineGroup *group = stage;
    size_t width = product->format.group;
    for (size_t index = 0; index < product->columns / width; index++) {
        for (size_t lane = 0; lane < STRIP; lane++) {
            strip_read_group(product->format, product->strip, lane, index, group);
            for (size_t row = 0; row < product->rows; row++) {
                float *sum = &product->sums[row * STRIP + lane];
                *sum = add_group(product, group, index * width, row, *sum);
            }
        }
    }
}

static void pack_strip(const Matrix *matrix, size_t strip, const StoredRows *rows) {
    strip_pack(matrix, strip, rows);
}
