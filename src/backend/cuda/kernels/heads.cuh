// A warp's work on one attention head: its norm, its rotation and its way into the cache.
#pragma once

#include "backend/cuda/kernels/arithmetic.cuh"
#include "backend/cuda/kernels/heads.h"

#define F16_LARGEST 65504.0F

// Where a number is in consecutive strips of `rows` rows each.
DEVICE uint32_t strip_offset(uint32_t rows, uint32_t row, uint32_t column) {
    return (column / STRIP_COLUMNS * rows + row) * STRIP_ROW_BYTES +
           ((column % STRIP_COLUMNS * 2) ^ (row % 8 * 16));
}

// The same, so many rows and columns on from `offset`. The rows are a multiple of 8, and no bit of
// the columns is one of those that `offset` was made from.
DEVICE uint32_t strip_step(uint32_t offset, uint32_t rows, uint32_t row, uint32_t column) {
    uint32_t in_strip = column % STRIP_COLUMNS;
    return (offset ^ (in_strip * 2)) + strip_offset(rows, row, column - in_strip);
}

// A lane's part of a head of at most WIDTH columns, padded with zeros. It holds couples of columns:
// first the pairs that the rotation turns, then neighbours. Padding adds nothing to a sum, so every
// WIDTH gives the same bits.
template <uint32_t WIDTH> struct Head {
    static constexpr uint32_t COUPLES = WIDTH / 2 / WARP_LANES;
    float first[COUPLES];
    float second[COUPLES];

    MEMBER static uint32_t couple(uint32_t i) {
        return lane_index() + i * WARP_LANES;
    }

    MEMBER static uint32_t first_column(const CacheView &cache, uint32_t i) {
        return couple(i) < cache.pairs ? couple(i) : 2 * couple(i);
    }

    MEMBER static uint32_t second_column(const CacheView &cache, uint32_t i) {
        return first_column(cache, i) + (couple(i) < cache.pairs ? cache.pairs : 1);
    }

    MEMBER static Head load(const CacheView &cache, const float *values, uint32_t size,
                            float absent) {
        Head head;
#pragma unroll
        for (uint32_t i = 0; i < COUPLES; i++) {
            head.first[i] = 2 * couple(i) < size ? values[first_column(cache, i)] : absent;
            head.second[i] = 2 * couple(i) < size ? values[second_column(cache, i)] : absent;
        }
        return head;
    }

    MEMBER static Head load(const CacheView &cache, const float *values) {
        return load(cache, values, cache.head_size, 0);
    }

    MEMBER static Head weights_of(const CacheView &cache, const NormedHeads &heads) {
        return load(cache, heads.weight, heads.weight && heads.epsilon > 0 ? cache.head_size : 0,
                    1);
    }

    // Cosines and sines, which leave all but so many pairs as they are.
    MEMBER static Head turns_of(const CacheView &cache, uint32_t row, uint32_t pairs) {
        const float *cosines = cache.turns + (size_t)row * 2 * cache.pairs + lane_index();
        const float *sines = cosines + cache.pairs;
        Head head;
#pragma unroll
        for (uint32_t i = 0; i < COUPLES; i++) {
            head.first[i] = couple(i) < pairs ? cosines[i * WARP_LANES] : 1.0F;
            head.second[i] = couple(i) < pairs ? sines[i * WARP_LANES] : 0.0F;
        }
        return head;
    }

    MEMBER static Head turns_of(const CacheView &cache, uint32_t row) {
        return turns_of(cache, row, cache.pairs);
    }

    MEMBER float dot(const Head &other) const {
        float sum = 0;
#pragma unroll
        for (uint32_t i = 0; i < COUPLES; i++) {
            sum = fmaf(first[i], other.first[i], fmaf(second[i], other.second[i], sum));
        }
        return warp_sum(sum);
    }

    MEMBER float largest_magnitude() const {
        float largest = 0;
#pragma unroll
        for (uint32_t i = 0; i < COUPLES; i++) {
            largest = fmaxf(largest, fmaxf(fabsf(first[i]), fabsf(second[i])));
        }
        return __uint_as_float(__reduce_max_sync(ALL_LANES, __float_as_uint(largest)));
    }

    MEMBER float norm_factor(const CacheView &cache, float epsilon) const {
        float factor = rsqrtf(__fdividef(dot(*this), (float)cache.head_size) + epsilon);
        return epsilon > 0 ? factor : 1.0F;
    }

    MEMBER void multiply(const Head &weights, float factor) {
#pragma unroll
        for (uint32_t i = 0; i < COUPLES; i++) {
            first[i] = first[i] * factor * weights.first[i];
            second[i] = second[i] * factor * weights.second[i];
        }
    }

    MEMBER void rotate(const Head &turns) {
#pragma unroll
        for (uint32_t i = 0; i < COUPLES; i++) {
            float turned = fmaf(first[i], turns.first[i], -second[i] * turns.second[i]);
            second[i] = fmaf(second[i], turns.first[i], first[i] * turns.second[i]);
            first[i] = turned;
        }
    }

    // Calls `take(column, value)` for each of this lane's columns below `width`.
    template <typename Take>
    MEMBER void each(const CacheView &cache, uint32_t width, Take take) const {
#pragma unroll
        for (uint32_t i = 0; i < COUPLES; i++) {
            if (width == WIDTH || 2 * couple(i) < width) {
                take(first_column(cache, i), first[i]);
                take(second_column(cache, i), second[i]);
            }
        }
    }
};

// A slot's key or value on its way into the cache. The constructor reads only constants.
template <uint32_t WIDTH> struct NewHead {
    const StoreTask &task;
    uint32_t row;
    uint32_t kv_head;
    uint32_t is_value;
    uint32_t slot; // In its page.
    uint8_t *layer;
    Head<WIDTH> weights;
    Head<WIDTH> head;

    MEMBER NewHead(const StoreTask &store, uint32_t row_index, uint32_t head_index, uint32_t value)
        : task(store), row(row_index), kv_head(head_index), is_value(value),
          weights(Head<WIDTH>::weights_of(task.cache, task.heads[is_value])) {
        const DeviceRow &own = task.cache.rows[row];
        slot = own.slot % PAGE_SLOTS;
        layer =
            (uint8_t *)own.pages[task.cache.kind][own.slot / PAGE_SLOTS] + task.cache.page_offset;
    }

    MEMBER void read() {
        const CacheView &cache = task.cache;
        const NormedHeads &heads = task.heads[is_value];
        size_t at = ((size_t)row * cache.heads + kv_head) * cache.head_size;
        head = Head<WIDTH>::load(cache, heads.values + at);
        Head<WIDTH> turns = Head<WIDTH>::turns_of(cache, row, is_value ? 0 : cache.pairs);
        head.multiply(weights, head.norm_factor(cache, heads.epsilon));
        head.rotate(turns);
    }

    MEMBER void write_f32() const {
        uint32_t width = task.cache.width;
        float *out = (float *)layer + ((kv_head * 2 + is_value) * PAGE_SLOTS + slot) * width;
        head.each(task.cache, width, [&](uint32_t column, float x) { out[column] = x; });
    }

    // A key keeps a NaN, which then reaches exactly the rows that see it. A value's would spread in
    // a tensor core to rows that mask its slot, so it saturates too.
    //
    // `copy` is a copy of the first `copy_size` bytes of the KV head, and is kept up to date.
    MEMBER void write_f16(uint32_t width, uint8_t *copy, int32_t copy_size) const {
        uint32_t keys_size = width * 2 * PAGE_SLOTS;
        uint8_t *stored = layer + kv_head * 2 * keys_size;
        head.each(task.cache, width, [&](uint32_t column, float x) {
            float saturated = fminf(fmaxf(x, -F16_LARGEST), F16_LARGEST);
            uint16_t half = (uint16_t)pack_f16(x != x && !is_value ? x : saturated, 0);
            uint32_t at = is_value * keys_size + strip_offset(PAGE_SLOTS, slot, column);
            *(uint16_t *)(stored + at) = half;
            if ((int32_t)at < copy_size) {
                *(uint16_t *)(copy + at) = half;
            }
        });
    }
};
