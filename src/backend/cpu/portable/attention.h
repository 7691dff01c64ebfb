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

// The keys or the values, with at least a byte a number.
static const uint8_t *unpacked(const AttentionTile *tile, KvHalf half) {
    const uint8_t *stored = tile->head + (half == KV_VALUES ? kv_keys_size(tile->format) : 0);
    if (kv_bits(tile->format, half) > 4) {
        return stored;
    }
    for (size_t line = 0, lines = kv_value_width(tile->format); line < lines; line++) {
        for (size_t lane = 0; lane < STRIP; lane++) {
            uint32_t code = stored[line / 2 * STRIP + lane] >> line % 2 * 4 & 0xF;
            tile->levels[line * STRIP + lane] = (uint8_t)kv_level(code);
        }
    }
    return tile->levels;
}

static void apply_scales(const AttentionTile *tile, KvHalf half, float *scores) {
    for (size_t slot = 0; kv_is_compressed(tile->format) && slot < KV_PAGE_TOKENS; slot++) {
        scores[slot] *= tile_scales(tile, half)[slot];
    }
}

static void weigh_keys(const AttentionTile *tile, const uint8_t *keys, size_t query, void *stage) {
    KvFormat format = tile->format;
    size_t width = kv_value_width(format);
    float *scores = tile->scores + query * KV_PAGE_TOKENS;
    float *sums = tile->sums + query * width;
    memset(scores, 0, KV_PAGE_TOKENS * sizeof *scores);
    multiply_float(&(FloatProduct){.strip = keys,
                                   .scalar = format.scalar,
                                   .levels = kv_is_compressed(format),
                                   .columns = kv_key_width(format),
                                   .input = tile->queries + query * kv_key_width(format),
                                   .rows = 1,
                                   .sums = scores},
                   stage);
    apply_scales(tile, KV_KEYS, scores);
    scale(sums, sums, update_softmax(&tile->softmax[query], scores, tile->visible[query]), width);
    apply_scales(tile, KV_VALUES, scores);
}

static void add_values(const AttentionTile *tile, const uint8_t *values, size_t query,
                       void *stage) {
    KvFormat format = tile->format;
    size_t width = kv_value_width(format);
    SlotRange visible = tile->visible[query];
    FloatProduct product = {.scalar = format.scalar,
                            .levels = kv_is_compressed(format),
                            .columns = visible.end - visible.first,
                            .input = tile->scores + query * KV_PAGE_TOKENS + visible.first,
                            .rows = 1};
    for (size_t first = 0; first < width; first += STRIP) {
        product.strip = values + kv_value_line(visible.first, first) * float_column_size(&product);
        product.sums = tile->sums + query * width + first;
        multiply_float(&product, stage);
    }
}

static void attend(const AttentionTile *tile, void *stage) {
    const uint8_t *keys = unpacked(tile, KV_KEYS);
    for (size_t query = 0; query < tile->count; query++) {
        weigh_keys(tile, keys, query, stage);
    }
    const uint8_t *values = unpacked(tile, KV_VALUES);
    for (size_t query = 0; query < tile->count; query++) {
        add_values(tile, values, query, stage);
    }
}
