// Products with float strips: unquantized weights, and attention's keys and values.
// A few rows read the strip where it lies. Many rows share a copy that is widened once.
#pragma once

#include "backend/cpu/simd/tiles.h"

// Columns at a time, so that the weights stay in the first-level cache while rows pass over them.
#define FLOAT_PASS_COLUMNS ((size_t)64)

_Static_assert(FLOAT_PASS_COLUMNS *STRIP * sizeof(float) <= STAGE_SIZE, "a pass fits the stage");

// Adds up the `width` vectors from lane `first` on. `streams` says that the strip is in memory.
INLINE void add_float_tile(const FloatProduct *product, ScalarType scalar, bool streams,
                           size_t first, size_t width, size_t rows) {
    Floats sums[MAX_TILE_ROWS][STRIP_VECTORS];
    UNROLL
    for (size_t row = 0; row < rows; row++) {
        UNROLL
        for (size_t v = 0; v < width; v++) {
            sums[row][v] =
                floats_load(product->sums + row * product->sums_stride + first + v * LANES);
        }
    }
    size_t column_size = STRIP * scalar_size(scalar);
    for (size_t column = 0; column < product->columns; column++) {
        const uint8_t *stored = (const uint8_t *)product->strip + column * column_size;
        if (streams && first == 0) {
            prefetch(stored, PREFETCH_DISTANCE, column_size);
        }
        Floats weights[STRIP_VECTORS];
        UNROLL
        for (size_t v = 0; v < width; v++) {
            weights[v] = floats_widen(scalar, stored, first + v * LANES);
        }
        UNROLL
        for (size_t row = 0; row < rows; row++) {
            Floats input = floats_all(product->input[row * product->input_stride + column]);
            UNROLL
            for (size_t v = 0; v < width; v++) {
                sums[row][v] = floats_fma(weights[v], input, sums[row][v]);
            }
        }
    }
    UNROLL
    for (size_t row = 0; row < rows; row++) {
        UNROLL
        for (size_t v = 0; v < width; v++) {
            floats_store(product->sums + row * product->sums_stride + first + v * LANES,
                         sums[row][v]);
        }
    }
}

// By value, so that the compiler knows that storing sums does not change the product.
INLINE void add_float_rows(FloatProduct product, ScalarType scalar, bool streams, size_t rows) {
    size_t width = tile_width(rows, FLOAT_TILE_VECTORS);
    for (size_t first = 0; first < STRIP; first += width * LANES) {
        add_float_tile(&product, scalar, streams, first, width, rows);
    }
}

NOINLINE void add_floats_in_place(const FloatProduct *pass) {
    if (pass->scalar == SCALAR_F32) {
        WITH_CONSTANT_ROWS(pass->rows, MAX_TILE_ROWS, add_float_rows, *pass, SCALAR_F32, true)
    } else if (pass->scalar == SCALAR_F16) {
        WITH_CONSTANT_ROWS(pass->rows, MAX_TILE_ROWS, add_float_rows, *pass, SCALAR_F16, true)
    } else {
        WITH_CONSTANT_ROWS(pass->rows, MAX_TILE_ROWS, add_float_rows, *pass, SCALAR_BF16, true)
    }
}

NOINLINE void add_floats_staged(const FloatProduct *pass, float *stage) {
    size_t count = pass->columns * STRIP;
    for (size_t i = 0; i < count; i += LANES) {
        floats_store(stage + i, floats_widen(pass->scalar, pass->strip, i));
    }
    size_t size = count * scalar_size(pass->scalar);
    Lookahead next_pass = lookahead_after(pass->strip, size, pass->rows / MAX_TILE_ROWS);
    FloatProduct tile = *pass;
    tile.strip = stage;
    for (size_t row = 0; row < pass->rows; row += tile.rows) {
        tile.rows = next_tile_rows(pass->rows - row, MAX_TILE_ROWS);
        tile.input = pass->input + row * pass->input_stride;
        tile.sums = pass->sums + row * pass->sums_stride;
        lookahead_advance(&next_pass);
        WITH_CONSTANT_ROWS(tile.rows, MAX_TILE_ROWS, add_float_rows, tile, SCALAR_F32, false)
    }
}

static void multiply_float(const FloatProduct *product, void *stage) {
    size_t column_size = STRIP * scalar_size(product->scalar);
    FloatProduct pass = *product;
    for (size_t column = 0; column < product->columns; column += FLOAT_PASS_COLUMNS) {
        pass.strip = (const uint8_t *)product->strip + column * column_size;
        pass.input = product->input + column;
        pass.columns = size_min(FLOAT_PASS_COLUMNS, product->columns - column);
        if (product->rows <= MAX_TILE_ROWS) {
            add_floats_in_place(&pass);
        } else {
            add_floats_staged(&pass, stage);
        }
    }
}
