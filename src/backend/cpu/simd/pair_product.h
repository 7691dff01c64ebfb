// The float product two columns at a step, where weights and inputs are all BF16. It has the same
// bits as a column at a step. It is for an instruction set that also defines these:
//
//   pairs_load   Ints whose lanes each hold two consecutive numbers, from 32 rounded floats.
//   pairs_zip    Two such Ints, from 32 first numbers and 32 second ones.
//   pairs_fma    Exactly a fused step with the first numbers, and then one with the second.
#pragma once

#include "backend/cpu/simd/float_product.h"

#define PASS_PAIRS ((size_t)64)
#define LOADED_COLUMNS (2 * LANES)

typedef struct {
    int32_t weights[PASS_PAIRS][STRIP];
    int32_t inputs[MAX_TILE_ROWS][PASS_PAIRS];
} PairStage;

_Static_assert(sizeof(PairStage) <= STAGE_SIZE, "a pass fits the stage");
_Static_assert(FLOAT_TILE_VECTORS >= MAX_TILE_ROWS * STRIP_VECTORS, "a tile is a strip wide");

INLINE void stage_weight_pairs(PairStage *stage, const uint16_t *strip, size_t pairs) {
    for (size_t pair = 0; pair < pairs; pair++) {
        UNROLL
        for (size_t lane = 0; lane < STRIP; lane += 2 * LANES) {
            const uint16_t *firsts = strip + 2 * pair * STRIP + lane;
            Ints zipped[2];
            pairs_zip(zipped, firsts, firsts + STRIP);
            ints_store(&stage->weights[pair][lane], zipped[0]);
            ints_store(&stage->weights[pair][lane + LANES], zipped[1]);
        }
    }
}

INLINE void stage_input_pairs(PairStage *stage, FloatProduct tile) {
    for (size_t row = 0; row < tile.rows; row++) {
        const float *input = tile.input + row * tile.input_stride;
        for (size_t column = 0; column < tile.columns; column += LOADED_COLUMNS) {
            ints_store(&stage->inputs[row][column / 2], pairs_load(input + column));
        }
    }
}

// As prefetch(), but into the first-level cache.
INLINE void fetch_line(const void *memory, size_t ahead) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer may not leave its array.
    __builtin_prefetch((const void *)((uintptr_t)memory + ahead));
}

// Asks for one line of the inputs that follow a tile's. They need not exist.
INLINE void fetch_next_inputs(FloatProduct tile, size_t rows, size_t line) {
    size_t lines_a_row = 2 * PASS_PAIRS * sizeof(float) / CACHE_LINE;
    size_t row = rows + line / lines_a_row;
    size_t ahead = row * tile.input_stride * sizeof(float) + line % lines_a_row * CACHE_LINE;
    fetch_line(tile.input, ahead);
}

// The same for their sums, which the inputs have pushed out of the first-level cache.
INLINE void fetch_next_sums(FloatProduct tile, size_t rows, size_t line) {
    size_t ahead = rows * tile.sums_stride * sizeof(float) + line * CACHE_LINE;
    if (line < rows * STRIP_VECTORS) {
        fetch_line(tile.sums, ahead);
    }
}

INLINE void add_pair_tile(FloatProduct tile, const PairStage *stage, size_t rows) {
    Floats sums[MAX_TILE_ROWS][STRIP_VECTORS];
    UNROLL
    for (size_t i = 0; i < rows * STRIP_VECTORS; i++) {
        size_t row = i / STRIP_VECTORS;
        size_t v = i % STRIP_VECTORS;
        sums[row][v] = floats_load(tile.sums + row * tile.sums_stride + v * LANES);
    }
    for (size_t pair = 0; pair < tile.columns / 2; pair++) {
        fetch_next_inputs(tile, rows, pair);
        fetch_next_sums(tile, rows, pair);
        Ints weights[STRIP_VECTORS];
        UNROLL
        for (size_t v = 0; v < STRIP_VECTORS; v++) {
            weights[v] = ints_load(&stage->weights[pair][v * LANES]);
        }
        UNROLL
        for (size_t row = 0; row < rows; row++) {
            Ints input = ints_all(stage->inputs[row][pair]);
            UNROLL
            for (size_t v = 0; v < STRIP_VECTORS; v++) {
                sums[row][v] = pairs_fma(weights[v], input, sums[row][v]);
            }
        }
    }
    UNROLL
    for (size_t i = 0; i < rows * STRIP_VECTORS; i++) {
        size_t row = i / STRIP_VECTORS;
        size_t v = i % STRIP_VECTORS;
        floats_store(tile.sums + row * tile.sums_stride + v * LANES, sums[row][v]);
    }
}

NOINLINE void add_pair_pass(const FloatProduct *pass, PairStage *stage) {
    stage_weight_pairs(stage, pass->strip, pass->columns / 2);
    Lookahead next_pass = lookahead_after(pass->strip, pass->columns * float_column_size(pass),
                                          pass->rows / MAX_TILE_ROWS);
    FloatProduct tile = *pass;
    for (size_t row = 0; row < pass->rows; row += tile.rows) {
        tile.rows = next_tile_rows(pass->rows - row, MAX_TILE_ROWS);
        tile.input = pass->input + row * pass->input_stride;
        tile.sums = pass->sums + row * pass->sums_stride;
        stage_input_pairs(stage, tile);
        lookahead_advance(&next_pass);
        WITH_CONSTANT_ROWS(tile.rows, MAX_TILE_ROWS, add_pair_tile, tile, stage)
    }
}

// Leaves a few rows, and the last odd columns, to the usual product.
static void multiply_float_in_pairs(const FloatProduct *product, void *stage) {
    FloatProduct rest = *product;
    while (rest.all_bf16 && rest.rows > MAX_TILE_ROWS && rest.columns >= LOADED_COLUMNS) {
        FloatProduct pass = rest;
        pass.columns = size_min(2 * PASS_PAIRS, rest.columns - rest.columns % LOADED_COLUMNS);
        add_pair_pass(&pass, stage);
        rest.strip = (const uint16_t *)rest.strip + pass.columns * STRIP;
        rest.input += pass.columns;
        rest.columns -= pass.columns;
    }
    multiply_float(&rest, stage);
}

static double probe_pairs(size_t rounds) {
    volatile int32_t opaque = 0;
    Ints inputs = ints_all(opaque);
    Floats sums[FLOAT_TILE_VECTORS];
    UNROLL
    for (size_t i = 0; i < FLOAT_TILE_VECTORS; i++) {
        sums[i] = floats_from_bits(ints_all(opaque));
    }
    for (size_t round = 0; round < rounds; round++) {
        UNROLL
        for (size_t i = 0; i < FLOAT_TILE_VECTORS; i++) {
            sums[i] = pairs_fma(inputs, inputs, sums[i]);
        }
    }
    return 2.0 * 2 * LANES * FLOAT_TILE_VECTORS * (double)rounds;
}
