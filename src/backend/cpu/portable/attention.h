// One page of attention, a query at a time.
#pragma once

#include "backend/cpu/portable/products.h"

// Turns visible scores into weights, and returns the factor for what was summed before them.
static float update_softmax(Softmax *softmax, float *scores, SlotRange visible) {
    float largest = softmax->largest;
    for (size_t slot = visible.first; slot < visible.end; slot++) {
        largest = larger(scores[slot], largest);
    }
    float totals[LANES] = {0};
    for (size_t slot = visible.first; slot < visible.end; slot++) {
        scores[slot] = power_of_two(scores[slot] - largest);
        totals[slot % LANES] += scores[slot];
    }
    float factor = power_of_two(softmax->largest - largest);
    *softmax = (Softmax){largest, fmaf(softmax->total, factor, sum_lanes(totals))};
    return factor;
}

static void attend_one(const AttentionTile *tile, size_t query, void *stage) {
    KvFormat format = tile->format;
    size_t width = kv_value_width(format);
    SlotRange visible = tile->visible[query];
    float *scores = memset(tile->scores, 0, KV_PAGE_TOKENS * sizeof(float));
    float *sums = tile->sums + query * width;
    multiply_float(&(FloatProduct){.strip = tile->head,
                                   .scalar = format.scalar,
                                   .columns = format.head_size,
                                   .input = tile->queries + query * format.head_size,
                                   .rows = 1,
                                   .sums = scores},
                   stage);
    scale(sums, sums, update_softmax(&tile->softmax[query], scores, visible), width);
    for (size_t first = 0; first < width; first += STRIP) {
        multiply_float(
            &(FloatProduct){.strip = tile->head + kv_value_offset(format, visible.first, first),
                            .scalar = format.scalar,
                            .columns = visible.end - visible.first,
                            .input = scores + visible.first,
                            .rows = 1,
                            .sums = sums + first},
            stage);
    }
}

static void attend(const AttentionTile *tile, void *stage) {
    for (size_t query = 0; query < tile->count; query++) {
        attend_one(tile, query, stage);
    }
}
