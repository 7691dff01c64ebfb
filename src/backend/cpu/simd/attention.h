// One page of attention: two float products with a softmax between them.
#pragma once

#include "backend/cpu/simd/elementwise.h"
#include "backend/cpu/simd/float_product.h"

// Turns a query's scores into weights, and rescales what it has summed so far to match.
INLINE void update_softmax(Softmax *softmax, float *scores, size_t visible, float *sums,
                           size_t width) {
    Floats masked[STRIP_VECTORS];
    Floats largests = floats_all(softmax->largest);
    UNROLL
    for (size_t v = 0; v < STRIP_VECTORS; v++) {
        masked[v] = floats_load(scores + v * LANES);
        if (visible < KV_PAGE_TOKENS) {
            int count = (int)visible - (int)(v * LANES);
            masked[v] = floats_keep_first(masked[v], count, floats_all(-INFINITY));
        }
        largests = floats_larger(masked[v], largests);
    }
    float largest = floats_largest(largests);
    Floats totals = floats_all(0);
    UNROLL
    for (size_t v = 0; v < STRIP_VECTORS; v++) {
        Floats weights = floats_power_of_two(floats_subtract(masked[v], floats_all(largest)));
        floats_store(scores + v * LANES, weights);
        totals = floats_add(totals, weights);
    }
    float factor = 1;
    if (largest != softmax->largest) {
        factor = power_of_two(softmax->largest - largest);
        scale(sums, sums, factor, width);
    }
    *softmax = (Softmax){largest, fmaf(softmax->total, factor, floats_sum(totals))};
}

// Adds the weighted values of the slots from `first` up to `end`, for `count` queries.
static void add_values(const AttentionTile *tile, size_t query, size_t count, size_t first,
                       size_t end, void *stage) {
    size_t width = kv_value_width(tile->format);
    FloatProduct product = {.scalar = tile->format.scalar,
                            .columns = end - first,
                            .input = tile->scores + query * KV_PAGE_TOKENS + first,
                            .input_stride = KV_PAGE_TOKENS,
                            .rows = count,
                            .sums_stride = width};
    for (size_t dimension = 0; dimension < width; dimension += STRIP) {
        product.strip = tile->head + kv_value_offset(tile->format, first, dimension);
        product.sums = tile->sums + query * width + dimension;
        multiply_float(&product, stage);
    }
}

// A slot that a query cannot see may hold anything, so a weight of zero would not do. Queries that
// see part of the page share the slots that all of them see, and each then adds its own.
static void add_visible_values(const AttentionTile *tile, void *stage) {
    for (size_t query = 0; query < tile->count;) {
        size_t shared = tile->visible[query];
        size_t left = tile->count - query;
        size_t count = shared == KV_PAGE_TOKENS ? left : size_min(left, MAX_TILE_ROWS);
        add_values(tile, query, count, 0, shared, stage);
        for (size_t end = query + count; query < end; query++) {
            if (tile->visible[query] > shared) {
                add_values(tile, query, 1, shared, tile->visible[query], stage);
            }
        }
    }
}

static void attend(const AttentionTile *tile, void *stage) {
    memset(tile->scores, 0, tile->count * KV_PAGE_TOKENS * sizeof(float));
    multiply_float(&(FloatProduct){.strip = tile->head,
                                   .scalar = tile->format.scalar,
                                   .columns = tile->format.head_size,
                                   .input = tile->queries,
                                   .input_stride = tile->format.head_size,
                                   .rows = tile->count,
                                   .sums = tile->scores,
                                   .sums_stride = KV_PAGE_TOKENS},
                   stage);
    size_t width = kv_value_width(tile->format);
    for (size_t query = 0; query < tile->count; query++) {
        update_softmax(&tile->softmax[query], tile->scores + query * KV_PAGE_TOKENS,
                       tile->visible[query], tile->sums + query * width, width);
    }
    add_visible_values(tile, stage);
}
