// Products with float strips: unquantized or mxfp8 weights, and attention's keys and values.
// A few rows read the strip where it lies. Many rows share a copy that is widened once.
#pragma once

#include "backend/cpu/simd/tiles.h"
#include "base/small_floats.h"

// Columns at a time, so that the weights stay in the first-level cache while rows pass over them.
#define FLOAT_PASS_COLUMNS ((size_t)64)

_Static_assert(FLOAT_PASS_COLUMNS *STRIP * sizeof(float) <= STAGE_SIZE, "a pass fits the stage");

typedef enum {
    FROM_MEMORY,
    FROM_STAGE,
    FROM_LEVELS,
} StripSource;

// Adds up the `width` vectors from lane `first` on.
INLINE void add_float_tile(const FloatProduct *product, ScalarType scalar, StripSource source,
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
    size_t column_size = STRIP * (source == FROM_LEVELS ? 1 : scalar_size(scalar));
    for (size_t column = 0; column < product->columns; column++) {
        const uint8_t *stored = (const uint8_t *)product->strip + column * column_size;
        if (source == FROM_MEMORY && first == 0) {
            prefetch(stored, PREFETCH_DISTANCE, column_size);
        } else if (source == FROM_LEVELS && first == 0) {
            prefetch(product->upcoming, column * product->upcoming_stride, CACHE_LINE);
        }
        Floats weights[STRIP_VECTORS];
        UNROLL
        for (size_t v = 0; v < width; v++) {
            weights[v] = source == FROM_LEVELS
                             ? floats_load_int8((const int8_t *)stored + first + v * LANES)
                             : floats_widen(scalar, stored, first + v * LANES);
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
INLINE void add_float_rows(FloatProduct product, ScalarType scalar, StripSource source,
                           size_t rows) {
    size_t width = tile_width(rows, FLOAT_TILE_VECTORS);
    for (size_t first = 0; first < STRIP; first += width * LANES) {
        add_float_tile(&product, scalar, source, first, width, rows);
    }
}

NOINLINE void add_floats_in_place(const FloatProduct *pass) {
    if (pass->levels) {
        WITH_CONSTANT_ROWS(pass->rows, MAX_TILE_ROWS, add_float_rows, *pass, SCALAR_F32,
                           FROM_LEVELS)
    } else if (pass->scalar == SCALAR_F32) {
        WITH_CONSTANT_ROWS(pass->rows, MAX_TILE_ROWS, add_float_rows, *pass, SCALAR_F32,
                           FROM_MEMORY)
    } else if (pass->scalar == SCALAR_F16) {
        WITH_CONSTANT_ROWS(pass->rows, MAX_TILE_ROWS, add_float_rows, *pass, SCALAR_F16,
                           FROM_MEMORY)
    } else {
        WITH_CONSTANT_ROWS(pass->rows, MAX_TILE_ROWS, add_float_rows, *pass, SCALAR_BF16,
                           FROM_MEMORY)
    }
}

// `size` is that of the stored weights that the stage was filled from.
NOINLINE void add_floats_staged(const FloatProduct *pass, const float *stage, size_t size) {
    size_t steps = size_max(1, pass->rows / MAX_TILE_ROWS);
    Lookahead next_pass =
        pass->levels ? lookahead_at(pass->upcoming, pass->columns * pass->upcoming_stride, steps)
                     : lookahead_after(pass->strip, size, steps);
    FloatProduct tile = *pass;
    tile.strip = stage;
    for (size_t row = 0; row < pass->rows; row += tile.rows) {
        tile.rows = next_tile_rows(pass->rows - row, MAX_TILE_ROWS);
        tile.input = pass->input + row * pass->input_stride;
        tile.sums = pass->sums + row * pass->sums_stride;
        lookahead_advance(&next_pass);
        WITH_CONSTANT_ROWS(tile.rows, MAX_TILE_ROWS, add_float_rows, tile, SCALAR_F32, FROM_STAGE)
    }
}

INLINE FloatProduct float_pass(const FloatProduct *product, size_t column, size_t column_size) {
    FloatProduct pass = *product;
    pass.strip = (const uint8_t *)product->strip + column * column_size;
    pass.input = product->input + column;
    if (product->levels) {
        pass.upcoming += column * product->upcoming_stride;
    }
    pass.columns = size_min(FLOAT_PASS_COLUMNS, product->columns - column);
    return pass;
}

INLINE void stage_levels(float *stage, const FloatProduct *pass) {
    for (size_t i = 0, count = pass->columns * STRIP; i < count; i += LANES) {
        floats_store(stage + i, floats_load_int8((const int8_t *)pass->strip + i));
    }
}

INLINE void stage_floats(float *stage, const FloatProduct *pass) {
    if (pass->levels) {
        stage_levels(stage, pass);
        return;
    }
    for (size_t i = 0, count = pass->columns * STRIP; i < count; i += LANES) {
        floats_store(stage + i, floats_widen(pass->scalar, pass->strip, i));
    }
}

// Decodes an mxfp8 strip. With one row of input it sums the weights at once, and otherwise it
// leaves them in the stage.
INLINE void decode_mxfp8(FloatProduct pass, float *stage, bool one_row) {
    WeightFormat format = mode_format(ENCODING_MXFP8);
    Floats sums[STRIP_VECTORS];
    UNROLL
    for (size_t v = 0; v < STRIP_VECTORS; v++) {
        sums[v] = floats_load(pass.sums + v * LANES);
    }
    const uint8_t *stored = pass.strip;
    for (size_t first = 0; first < pass.columns; first += format.group) {
        Floats scales[STRIP_VECTORS];
        UNROLL
        for (size_t v = 0; v < STRIP_VECTORS; v++) {
            scales[v] = floats_load_e8m0(stored + v * LANES);
        }
        stored += STRIP;
        for (size_t column = first; column < first + format.group; column++, stored += STRIP) {
            prefetch(stored, PREFETCH_DISTANCE, STRIP);
            UNROLL
            for (size_t v = 0; v < STRIP_VECTORS; v++) {
                Floats elements = floats_multiply(floats_load_e4m3(stored + v * LANES),
                                                  floats_all(E4M3_OVER_F16));
                Floats weights = floats_multiply(elements, scales[v]);
                if (one_row) {
                    sums[v] = floats_fma(weights, floats_all(pass.input[column]), sums[v]);
                } else {
                    floats_store(stage + column * STRIP + v * LANES, weights);
                }
            }
        }
    }
    UNROLL
    for (size_t v = 0; v < STRIP_VECTORS; v++) {
        floats_store(pass.sums + v * LANES, sums[v]);
    }
}

NOINLINE void multiply_mxfp8(const FloatProduct *product, float *stage) {
    if (product->rows == 1) {
        decode_mxfp8(*product, stage, true);
        return;
    }
    WeightFormat format = mode_format(ENCODING_MXFP8);
    size_t column_size = strip_group_size(format) / format.group;
    for (size_t column = 0; column < product->columns; column += FLOAT_PASS_COLUMNS) {
        FloatProduct pass = float_pass(product, column, column_size);
        decode_mxfp8(pass, stage, false);
        add_floats_staged(&pass, stage, pass.columns * column_size);
    }
}

// The first half of the rows computes while the weights arrive, which staging would only wait for.
INLINE void add_halves_in_place(FloatProduct pass) {
    FloatProduct first = pass;
    first.rows = size_div_up(pass.rows, 2);
    add_floats_in_place(&first);
    pass.rows -= first.rows;
    pass.input += first.rows * pass.input_stride;
    pass.sums += first.rows * pass.sums_stride;
    add_floats_in_place(&pass);
}

static void multiply_float(const FloatProduct *product, void *stage) {
    if (product->mxfp8) {
        multiply_mxfp8(product, stage);
        return;
    }
    size_t column_size = float_column_size(product);
    bool is_cheap = !product->levels && product->scalar == SCALAR_BF16; // To widen: one shift.
    for (size_t column = 0; column < product->columns; column += FLOAT_PASS_COLUMNS) {
        FloatProduct pass = float_pass(product, column, column_size);
        if (product->rows <= MAX_TILE_ROWS) {
            add_floats_in_place(&pass);
        } else if (is_cheap && product->rows <= (size_t)2 * MAX_TILE_ROWS) {
            add_halves_in_place(pass);
        } else {
            stage_floats(stage, &pass);
            add_floats_staged(&pass, stage, pass.columns * column_size);
        }
    }
}
