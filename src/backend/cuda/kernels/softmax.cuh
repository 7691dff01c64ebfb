// The arithmetic that all attention kernels must share to the bit, and what they know of a query.
#pragma once

#include "backend/cuda/kernels/attention.h"
#include "backend/cuda/kernels/heads.cuh"

#define CHUNK_BYTES 16
#define LINE_BYTES 128

// The largest score among no keys. It is finite, so that differences are never NaN.
#define NO_SCORE (-3.40282347e38F)

// Adds a part of the keys to those before it. A part that a query does not see changes nothing.
struct Fold {
    float before;
    float added;

    // Raises `largest` to cover the part.
    MEMBER static Fold of(float &largest, float part_largest) {
        float both = fmaxf(largest, part_largest);
        Fold fold = {fast_exp2(largest - both), fast_exp2(part_largest - both)};
        largest = both;
        return fold;
    }

    MEMBER float operator()(float sum, float part) const {
        return fmaf(part, added, sum * before);
    }
};

// A query's place among the heads of all rows, from its number in a QueryBlock.
DEVICE uint32_t query_index(const AttendTask &task, uint32_t query, uint32_t kv_head) {
    return (query / task.group * task.store.cache.heads + kv_head) * task.group +
           query % task.group;
}

DEVICE const float *query_input(const AttendTask &task, uint32_t index) {
    return task.queries.values + (size_t)index * task.queries.stride;
}

DEVICE bool is_gated(const AttendTask &task) {
    return task.queries.stride > task.store.cache.head_size;
}

DEVICE const float *query_gates(const AttendTask &task, uint32_t index) {
    return query_input(task, index) + task.store.cache.head_size;
}

// Adding zero drops a zero's sign, which is all that an unseen part can change.
DEVICE float averaged(float sum, float inverse_total) {
    return fmaf(sum, inverse_total, 0.0F);
}

DEVICE float gated(float result, float gate) {
    return __fdividef(result, 1.0F + fast_exp2(gate * -LOG2_E));
}

DEVICE float finished(const AttendTask &task, float sum, float total, float gate) {
    float result = averaged(sum, 1.0F / total);
    return is_gated(task) ? gated(result, gate) : result;
}

struct Range {
    uint32_t first;
    uint32_t end;
};

DEVICE Range slots_seen(const CacheView &cache, const QueryBlock &block) {
    return {first_visible(cache.window, block.first_slot), block.last_visible + 1};
}

DEVICE Range tiles_of(Range slots) {
    return {slots.first / PAGE_SLOTS, (slots.end - 1) / PAGE_SLOTS + 1};
}

DEVICE Range segments_of(const CacheView &cache, Range tiles) {
    return {segment_of_tile(cache.window, tiles.first),
            segment_of_tile(cache.window, tiles.end - 1) + 1};
}

DEVICE uint32_t end_of_segment(const CacheView &cache, uint32_t tile) {
    return first_tile_of_segment(cache.window, segment_of_tile(cache.window, tile) + 1);
}

// Of a query's first partial result, in a grid whose y is the query block.
DEVICE size_t partials_index(const AttendTask &task, uint32_t kv_head, uint32_t query) {
    size_t heads_before = blockIdx.y * task.store.cache.heads + kv_head;
    return (heads_before * task.block_queries + query) * task.segments;
}
