// One page of attention: two float products with a softmax between them.
#pragma once

#include "backend/cpu/simd/elementwise.h"
#include "backend/cpu/simd/float_product.h"

INLINE bool is_whole_page(SlotRange range) {
    return range.end - range.first == KV_PAGE_TOKENS;
}

// Turns a query's scores into weights, and rescales what it has summed so far to match.
INLINE void update_softmax(Softmax *softmax, float *scores, SlotRange visible, float *sums,
                           size_t width) {
    Floats masked[STRIP_VECTORS];
    Floats largests = floats_all(softmax->largest);
    UNROLL
    for (size_t v = 0; v < STRIP_VECTORS; v++) {
        masked[v] = floats_load(scores + v * LANES);
        if (!is_whole_page(visible)) {
            Floats hidden = floats_all(-INFINITY);
            masked[v] = floats_keep_first(masked[v], (int)visible.end - (int)(v * LANES), hidden);
            masked[v] = floats_keep_first(hidden, (int)visible.first - (int)(v * LANES), masked[v]);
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

// Pages lie apart, so the two products fetch the next page's codes at an even pace. `line` counts
// those of the keys and then those of the values.
static void fetch_codes_meanwhile(FloatProduct *product, const AttentionTile *tile, size_t line) {
    if (product->levels) {
        size_t bits = kv_bits(tile->format, KV_KEYS) + kv_bits(tile->format, KV_VALUES);
        product->upcoming_stride = STRIP * bits / 16;
        product->upcoming = tile->next_head + line * product->upcoming_stride;
    }
}

// Adds the weighted values of the slots from `first` up to `end`, for `count` queries.
static void add_values(const AttentionTile *tile, const uint8_t *values, size_t query, size_t count,
                       size_t first, size_t end, void *stage) {
    if (first >= end) {
        return;
    }
    size_t width = kv_value_width(tile->format);
    FloatProduct product = {.scalar = tile->format.scalar,
                            .levels = kv_is_compressed(tile->format),
                            .columns = end - first,
                            .input = tile->scores + query * KV_PAGE_TOKENS + first,
                            .input_stride = KV_PAGE_TOKENS,
                            .rows = count,
                            .sums_stride = width};
    for (size_t dimension = 0; dimension < width; dimension += STRIP) {
        product.strip = values + kv_value_line(first, dimension) * float_column_size(&product);
        product.sums = tile->sums + query * width + dimension;
        fetch_codes_meanwhile(&product, tile, width + kv_value_line(first, dimension));
        multiply_float(&product, stage);
    }
}

// Queries that see the whole page go together, and the others a tile at a time.
static size_t count_alike(const AttentionTile *tile, size_t query) {
    bool whole = is_whole_page(tile->visible[query]);
    size_t most = whole ? tile->count - query : size_min(tile->count - query, MAX_TILE_ROWS);
    size_t count = 1;
    while (count < most && is_whole_page(tile->visible[query + count]) == whole) {
        count++;
    }
    return count;
}

// A slot that a query cannot see may hold anything, so a weight of zero would not do. Queries share
// the slots that all of them see, and each adds its own before and after those.
static void add_visible_values(const AttentionTile *tile, const uint8_t *values, void *stage) {
    for (size_t query = 0, count; query < tile->count; query += count) {
        count = count_alike(tile, query);
        size_t first = tile->visible[query + count - 1].first;
        size_t end = size_max(first, tile->visible[query].end);
        for (size_t i = query; i < query + count; i++) {
            add_values(tile, values, i, 1, tile->visible[i].first,
                       size_min(first, tile->visible[i].end), stage);
        }
        add_values(tile, values, query, count, first, end, stage);
        for (size_t i = query; i < query + count; i++) {
            add_values(tile, values, i, 1, end, tile->visible[i].end, stage);
        }
    }
}

// The keys or the values, with at least a byte a number.
static const uint8_t *unpacked(const AttentionTile *tile, KvHalf half) {
    const uint8_t *stored = tile->head + (half == KV_VALUES ? kv_keys_size(tile->format) : 0);
    if (kv_bits(tile->format, half) > 4) {
        return stored;
    }
    uint8_t table[16];
    UNROLL
    for (uint32_t code = 0; code < sizeof table; code++) {
        table[code] = (uint8_t)kv_level(code);
    }
    uint8_t *levels = tile->levels;
    for (size_t line = 0, lines = kv_value_width(tile->format); line < lines; line += 2) {
        Ints codes = ints_load(stored + line / 2 * STRIP);
        Ints second = ints_masked(ints_shift_right(codes, 4), 0x0F0F0F0F);
        ints_store(levels + line * STRIP, ints_look_up(table, ints_masked(codes, 0x0F0F0F0F)));
        ints_store(levels + (line + 1) * STRIP, ints_look_up(table, second));
    }
    return levels;
}

static void apply_scales(const AttentionTile *tile, KvHalf half) {
    if (!kv_is_compressed(tile->format)) {
        return;
    }
    const float *scales = tile_scales(tile, half);
    prefetch(tile->next_head, kv_scales_offset(tile->format, half),
             KV_PAGE_TOKENS * sizeof *scales);
    for (size_t i = 0, count = tile->count * KV_PAGE_TOKENS; i < count; i += LANES) {
        Floats scores = floats_load(tile->scores + i);
        floats_store(tile->scores + i,
                     floats_multiply(scores, floats_load(scales + i % KV_PAGE_TOKENS)));
    }
}

static void attend(const AttentionTile *tile, void *stage) {
    KvFormat format = tile->format;
    memset(tile->scores, 0, tile->count * KV_PAGE_TOKENS * sizeof(float));
    FloatProduct keys = {.strip = unpacked(tile, KV_KEYS),
                         .scalar = format.scalar,
                         .levels = kv_is_compressed(format),
                         .columns = kv_key_width(format),
                         .input = tile->queries,
                         .input_stride = kv_key_width(format),
                         .rows = tile->count,
                         .sums = tile->scores,
                         .sums_stride = KV_PAGE_TOKENS};
    fetch_codes_meanwhile(&keys, tile, 0);
    multiply_float(&keys, stage);
    apply_scales(tile, KV_KEYS);
    size_t width = kv_value_width(format);
    for (size_t query = 0; query < tile->count; query++) {
        update_softmax(&tile->softmax[query], tile->scores + query * KV_PAGE_TOKENS,
                       tile->visible[query], tile->sums + query * width, width);
    }
    apply_scales(tile, KV_VALUES);
    add_visible_values(tile, unpacked(tile, KV_VALUES), stage);
}
