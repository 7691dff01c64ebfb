// Reads and norms a row. Thread t of ROW_THREADS takes the quads of columns t, t + ROW_THREADS, and
// so on. A row is WHOLE if it has no partial quad, and is then aligned for vectors.
#pragma once

#include "backend/cuda/kernels/arithmetic.cuh"
#include "backend/cuda/kernels/rows.h"

// A thread keeps its first few quads in registers. A decode step waits for every trip to memory,
// and this leaves one between a row's arrival and its result.
#define HELD_QUADS 3

DEVICE uint32_t own_column(uint32_t quad) {
    return 4 * (threadIdx.x + quad * ROW_THREADS);
}

// Past the width it is `fill`.
template <bool WHOLE>
DEVICE float4 load_quad(const float *row, uint32_t column, uint32_t width, float fill = 0) {
    if constexpr (WHOLE) {
        return column < width ? *(const float4 *)(row + column)
                              : make_float4(fill, fill, fill, fill);
    } else {
        return make_float4(column < width ? row[column] : fill,
                           column + 1 < width ? row[column + 1] : fill,
                           column + 2 < width ? row[column + 2] : fill,
                           column + 3 < width ? row[column + 3] : fill);
    }
}

template <bool WHOLE>
DEVICE void store_quad(float *row, uint32_t column, uint32_t width, float4 quad) {
    if constexpr (WHOLE) {
        *(float4 *)(row + column) = quad;
    } else {
        float values[4] = {quad.x, quad.y, quad.z, quad.w};
#pragma unroll
        for (uint32_t i = 0; i < 4; i++) {
            if (column + i < width) {
                row[column + i] = values[i];
            }
        }
    }
}

DEVICE void store_bf16_quad(uint16_t *out, float4 quad) {
    *(uint2 *)out = make_uint2(pack_bf16(quad.x, quad.y), pack_bf16(quad.z, quad.w));
}

DEVICE float add_squares(float sum, float4 quad) {
    return fmaf(quad.w, quad.w,
                fmaf(quad.z, quad.z, fmaf(quad.y, quad.y, fmaf(quad.x, quad.x, sum))));
}

template <bool WHOLE> struct NormedRow {
    const NormedRows &rows;
    const float *values;
    float4 weights[HELD_QUADS];

    MEMBER float4 weight_at(uint32_t column) const {
        return load_quad<WHOLE>(rows.weight, column, rows.weight ? rows.width : 0, 1);
    }

    MEMBER float4 value_at(uint32_t column) const {
        return load_quad<WHOLE>(values, column, rows.width);
    }

    // Reads only weights, so it may come before `await_inputs`.
    MEMBER NormedRow(const NormedRows &all, uint32_t row)
        : rows(all), values(all.values + (size_t)row * all.width) {
#pragma unroll
        for (uint32_t i = 0; i < HELD_QUADS; i++) {
            weights[i] = weight_at(own_column(i));
        }
        for (uint32_t i = HELD_QUADS; rows.weight && own_column(i) < rows.width; i++) {
            prefetch_line(rows.weight + own_column(i));
        }
    }

    MEMBER float find_factor(const float4 held[HELD_QUADS]) const {
        float squares = 0;
#pragma unroll 2
        for (uint32_t i = HELD_QUADS; own_column(i) < rows.width; i++) {
            squares = add_squares(squares, value_at(own_column(i)));
        }
#pragma unroll
        for (uint32_t i = 0; i < HELD_QUADS; i++) {
            squares = add_squares(squares, held[i]);
        }
        return inverse_rms(block_sum(squares), rows.width, rows.epsilon);
    }

    MEMBER static float4 normed(float4 quad, float factor, float4 weight) {
        return make_float4(quad.x * factor * weight.x, quad.y * factor * weight.y,
                           quad.z * factor * weight.z, quad.w * factor * weight.w);
    }

    // Calls `use(i, normed quad, i < HELD_QUADS)` for each quad i of this thread that starts before
    // `end`.
    template <typename Use> MEMBER void read(uint32_t end, Use use) const {
        float4 held[HELD_QUADS];
#pragma unroll
        for (uint32_t i = 0; i < HELD_QUADS; i++) {
            held[i] = value_at(own_column(i));
        }
        float factor = rows.epsilon > 0 ? find_factor(held) : 1.0F;
#pragma unroll
        for (uint32_t i = 0; i < HELD_QUADS; i++) {
            if (own_column(i) < end) {
                use(i, normed(held[i], factor, weights[i]), true);
            }
        }
#pragma unroll 2
        for (uint32_t i = HELD_QUADS; own_column(i) < end; i++) {
            use(i, normed(value_at(own_column(i)), factor, weight_at(own_column(i))), false);
        }
    }
};
