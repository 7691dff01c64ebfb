// The kernels that only towers use.
#pragma once

#include "backend/cpu/simd/elementwise.h"

static void centre(float *out, const float *x, size_t count) {
    size_t whole = count - count % LANES;
    Floats sums = floats_all(0);
    for (size_t i = 0; i < whole; i += LANES) {
        sums = floats_add(sums, floats_load(x + i));
    }
    float padded[LANES] = {0};
    memcpy(padded, x + whole, (count - whole) * sizeof *x);
    sums = floats_keep_first(floats_add(sums, floats_load(padded)), (int)(count - whole), sums);
    float mean = floats_sum(sums) / (float)count;
    for (size_t i = 0; i < whole; i += LANES) {
        floats_store(out + i, floats_subtract(floats_load(x + i), floats_all(mean)));
    }
    for (size_t i = whole; i < count; i++) {
        out[i] = x[i] - mean;
    }
}

static void clamp(float *out, const float *x, float low, float high, size_t count) {
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        Floats raised = floats_larger(floats_all(low), floats_load(x + i));
        floats_store(out + i, floats_smaller(floats_all(high), raised));
    }
    for (; i < count; i++) {
        out[i] = smaller(high, larger(low, x[i]));
    }
}

// sums[row][lane] = sums[row][lane] * factors[lane] + lanes[step][lane] * numbers[row, step], a
// fused step at a time. Both products of attention have this form.
typedef struct {
    const float *lanes; // [steps][STRIP]
    size_t steps;
    const float *numbers;
    size_t row_stride;
    size_t step_stride;
    const float *factors; // [STRIP], or NULL to start from zero.
    float *sums;          // [rows][STRIP]
} LaneProduct;

INLINE void add_lane_tile(const LaneProduct *product, size_t first, size_t width, size_t rows) {
    Floats sums[MAX_TILE_ROWS][STRIP_VECTORS];
    UNROLL
    for (size_t i = 0; i < rows * width; i++) {
        size_t lane = first + i % width * LANES;
        sums[i / width][i % width] =
            product->factors
                ? floats_multiply(floats_load(product->sums + i / width * STRIP + lane),
                                  floats_load(product->factors + lane))
                : floats_all(0);
    }
    UNROLL_TWICE
    for (size_t step = 0; step < product->steps; step++) {
        Floats lanes[STRIP_VECTORS];
        UNROLL
        for (size_t v = 0; v < width; v++) {
            lanes[v] = floats_load(product->lanes + step * STRIP + first + v * LANES);
        }
        const float *numbers = product->numbers + step * product->step_stride;
        UNROLL
        for (size_t row = 0; row < rows; row++) {
            Floats number = floats_all(numbers[row * product->row_stride]);
            UNROLL
            for (size_t v = 0; v < width; v++) {
                sums[row][v] = floats_fma(lanes[v], number, sums[row][v]);
            }
        }
    }
    UNROLL
    for (size_t i = 0; i < rows * width; i++) {
        floats_store(product->sums + i / width * STRIP + first + i % width * LANES,
                     sums[i / width][i % width]);
    }
}

// By value, so that the compiler knows that storing sums does not change the product.
INLINE void add_lane_rows(LaneProduct product, size_t rows) {
    size_t width = tile_width(rows, FLOAT_TILE_VECTORS);
    for (size_t first = 0; first < STRIP; first += width * LANES) {
        add_lane_tile(&product, first, width, rows);
    }
}

// `upcoming` is fetched meanwhile.
INLINE void multiply_lanes(LaneProduct tile, size_t rows, Lookahead upcoming) {
    for (size_t left = rows, count; left > 0; left -= count) {
        count = next_tile_rows(left, MAX_TILE_ROWS);
        lookahead_advance(&upcoming);
        WITH_CONSTANT_ROWS(count, MAX_TILE_ROWS, add_lane_rows, tile)
        tile.numbers += count * tile.row_stride;
        tile.sums += count * STRIP;
    }
}

// The online softmax of each lane.
typedef struct {
    float largest[STRIP];
    float totals[STRIP];
    float factors[STRIP]; // For what was summed before the latest block.
} LaneSoftmax;

NOINLINE void score_keys(const QueryStrip *strip, size_t first, size_t count, float *scores) {
    size_t size = strip->head_size;
    const float *keys = strip->keys + first * size;
    size_t bytes = count * size * sizeof(float);
    Lookahead values = {strip->values + first * size, 0, bytes,
                        size_round_up(MAX_TILE_ROWS * size * sizeof(float), CACHE_LINE)};
    multiply_lanes((LaneProduct){strip->queries, size, keys, size, 1, NULL, scores}, count, values);
}

NOINLINE void weigh_scores(LaneSoftmax *softmax, float *scores, size_t count) {
    Floats largest[STRIP_VECTORS];
    UNROLL
    for (size_t v = 0; v < STRIP_VECTORS; v++) {
        largest[v] = floats_load(softmax->largest + v * LANES);
    }
    for (size_t key = 0; key < count; key++) {
        UNROLL
        for (size_t v = 0; v < STRIP_VECTORS; v++) {
            largest[v] = floats_larger(floats_load(scores + key * STRIP + v * LANES), largest[v]);
        }
    }
    for (size_t v = 0; v < STRIP_VECTORS; v++) {
        size_t lane = v * LANES;
        Floats factor =
            floats_power_of_two(floats_subtract(floats_load(softmax->largest + lane), largest[v]));
        Floats total = floats_multiply(floats_load(softmax->totals + lane), factor);
        for (size_t at = lane; at < count * STRIP; at += STRIP) {
            Floats weight =
                floats_power_of_two(floats_subtract(floats_load(scores + at), largest[v]));
            floats_store(scores + at, weight);
            total = floats_add(total, weight);
        }
        floats_store(softmax->largest + lane, largest[v]);
        floats_store(softmax->totals + lane, total);
        floats_store(softmax->factors + lane, factor);
    }
}

NOINLINE void add_weighted_values(const QueryStrip *strip, size_t first, size_t count,
                                  const float *weights, const float *factors) {
    size_t size = strip->head_size;
    const float *values = strip->values + first * size;
    Lookahead next_keys = lookahead_after(strip->keys + first * size, count * size * sizeof(float),
                                          size_max(1, size / MAX_TILE_ROWS));
    multiply_lanes((LaneProduct){weights, count, values, 1, size, factors, strip->results}, size,
                   next_keys);
}

static void attend_strip(const QueryStrip *strip, void *stage) {
    LaneSoftmax softmax = {0};
    for (size_t lane = 0; lane < STRIP; lane++) {
        softmax.largest[lane] = -INFINITY;
    }
    memset(strip->results, 0, strip->head_size * STRIP * sizeof(float));
    for (size_t first = 0; first < strip->count; first += KEYS_A_BLOCK) {
        size_t count = size_min(strip->count - first, KEYS_A_BLOCK);
        score_keys(strip, first, count, stage);
        weigh_scores(&softmax, stage, count);
        add_weighted_values(strip, first, count, stage, softmax.factors);
    }
    for (size_t at = 0; at < strip->head_size * STRIP; at += LANES) {
        floats_store(strip->results + at, floats_divide(floats_load(strip->results + at),
                                                        floats_load(softmax.totals + at % STRIP)));
    }
}
