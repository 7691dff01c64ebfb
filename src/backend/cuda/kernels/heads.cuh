// A warp's work on one attention head: its norm, its rotation and its way into the cache.
#pragma once

#include "backend/cuda/kernels/arithmetic.cuh"
#include "backend/cuda/kernels/heads.h"

#define F16_LARGEST 65504.0F

DEVICE float warp_largest(float value) {
#pragma unroll
    for (int distance = WARP_LANES / 2; distance > 0; distance /= 2) {
        value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, distance));
    }
    return value;
}

// Where a number is in consecutive strips of `rows` rows each.
DEVICE uint32_t strip_offset(uint32_t rows, uint32_t row, uint32_t column) {
    return (column / STRIP_COLUMNS * rows + row) * STRIP_ROW_BYTES +
           ((column % STRIP_COLUMNS * 2) ^ (row % 8 * 16));
}

DEVICE uint32_t first_visible(const CacheView &cache, uint32_t slot) {
    return cache.window && slot >= cache.window ? slot + 1 - cache.window : 0;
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

    MEMBER static Head load(const CacheView &cache, const float *values, float absent = 0) {
        Head head;
#pragma unroll
        for (uint32_t i = 0; i < COUPLES; i++) {
            bool real = values && 2 * couple(i) < cache.head_size;
            head.first[i] = real ? values[first_column(cache, i)] : absent;
            head.second[i] = real ? values[second_column(cache, i)] : absent;
        }
        return head;
    }

    MEMBER static Head weights_of(const CacheView &cache, const NormedHeads &heads) {
        return load(cache, heads.epsilon > 0 ? heads.weight : nullptr, 1);
    }

    // Cosines and sines.
    MEMBER static Head turns_of(const CacheView &cache, uint32_t row) {
        const float *turns = cache.turns + (size_t)row * 2 * cache.pairs;
        Head head;
#pragma unroll
        for (uint32_t i = 0; i < COUPLES; i++) {
            head.first[i] = couple(i) < cache.pairs ? turns[couple(i)] : 1.0F;
            head.second[i] = couple(i) < cache.pairs ? turns[cache.pairs + couple(i)] : 0.0F;
        }
        return head;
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
        return warp_largest(largest);
    }

    MEMBER void normalize(const CacheView &cache, const Head &weights, float epsilon) {
        float squares = dot(*this);
        float factor = epsilon > 0 ? inverse_rms(squares, cache.head_size, epsilon) : 1.0F;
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

    // Calls `take(column, value)` for each of this lane's columns of the stored width.
    template <typename Take> MEMBER void each(const CacheView &cache, Take take) const {
#pragma unroll
        for (uint32_t i = 0; i < COUPLES; i++) {
            if (2 * couple(i) < cache.width) {
                take(first_column(cache, i), first[i]);
                take(second_column(cache, i), second[i]);
            }
        }
    }
};

// A slot's key and value on their way into the cache. The constructor reads only constants.
template <uint32_t WIDTH> struct NewSlot {
    const StoreTask &task;
    uint32_t row;
    uint32_t kv_head;
    uint32_t slot; // In its page.
    uint8_t *layer;
    Head<WIDTH> key_weights;
    Head<WIDTH> key;
    Head<WIDTH> value;

    MEMBER NewSlot(const StoreTask &store, uint32_t row_index, uint32_t head)
        : task(store), row(row_index), kv_head(head) {
        const DeviceRow &own = task.cache.rows[row];
        slot = own.slot % PAGE_SLOTS;
        layer =
            (uint8_t *)own.pages[task.cache.kind][own.slot / PAGE_SLOTS] + task.cache.page_offset;
        key_weights = Head<WIDTH>::weights_of(task.cache, task.keys);
    }

    MEMBER void read() {
        const CacheView &cache = task.cache;
        size_t at = ((size_t)row * cache.heads + kv_head) * cache.head_size;
        key = Head<WIDTH>::load(cache, task.keys.values + at);
        value = Head<WIDTH>::load(cache, task.values.values + at);
        Head<WIDTH> turns = Head<WIDTH>::turns_of(cache, row);
        key.normalize(cache, key_weights, task.keys.epsilon);
        key.rotate(turns);
        value.normalize(cache, Head<WIDTH>::weights_of(cache, task.values), task.values.epsilon);
    }

    MEMBER void write_f32() const {
        uint32_t width = task.cache.width;
        float *keys = (float *)layer + (kv_head * 2 * PAGE_SLOTS + slot) * width;
        float *values = keys + PAGE_SLOTS * width;
        key.each(task.cache, [&](uint32_t column, float x) { keys[column] = x; });
        value.each(task.cache, [&](uint32_t column, float x) { values[column] = x; });
    }

    // A tensor core would spread a value's NaN to the rows that mask its slot. So the NaN goes into
    // the key instead, where it reaches exactly the rows that see it.
    //
    // `copy` is a copy of the first `copy_size` bytes of the head, and is kept up to date.
    MEMBER void write_f16(uint8_t *copy, int32_t copy_size) const {
        uint32_t keys_size = task.cache.width * 2 * PAGE_SLOTS;
        uint8_t *head = layer + kv_head * 2 * keys_size;
        bool broken = false;
        auto write = [&](uint32_t at, float x) {
            uint16_t half = (uint16_t)pack_f16(x, 0);
            *(uint16_t *)(head + at) = half;
            if ((int32_t)at < copy_size) {
                *(uint16_t *)(copy + at) = half;
            }
        };
        auto saturate = [](float x) { return fminf(fmaxf(x, -F16_LARGEST), F16_LARGEST); };
        value.each(task.cache, [&](uint32_t column, float x) {
            broken |= x != x;
            write(keys_size + strip_offset(PAGE_SLOTS, slot, column), saturate(x));
        });
        key.each(task.cache, [&](uint32_t column, float x) {
            write(strip_offset(PAGE_SLOTS, slot, column), broken || x != x ? NAN : saturate(x));
        });
    }
};
