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

template <uint32_t COUNT> struct alignas(4 * COUNT) Floats { float of[COUNT]; };

DEVICE uint16_t narrow_to_f16(Floats<1> x) {
    return (uint16_t)pack_f16(x.of[0], 0);
}

DEVICE uint2 narrow_to_f16(Floats<VECTOR_RUN> x) {
    return {pack_f16(x.of[0], x.of[1]), pack_f16(x.of[2], x.of[3])};
}

// A lane's part of a head of at most WIDTH columns, padded with zeros. It holds couples of columns:
// first the pairs that the rotation turns, then the rest. RUN adjacent columns move together.
// Padding adds nothing to a sum, so every WIDTH gives the same bits.
template <uint32_t WIDTH, uint32_t RUN> struct Head {
    static constexpr uint32_t RUNS = (WIDTH / 2 / RUN + WARP_LANES - 1) / WARP_LANES;
    static constexpr uint32_t COUPLES = RUNS * RUN;
    float first[COUPLES];
    float second[COUPLES];

    // The first of a run.
    MEMBER static uint32_t couple(uint32_t run) {
        return (lane_index() + run * WARP_LANES) * RUN;
    }

    MEMBER static uint32_t first_column(const CacheView &cache, uint32_t run) {
        return couple(run) < cache.pairs ? couple(run) : 2 * couple(run);
    }

    MEMBER static uint32_t second_column(const CacheView &cache, uint32_t run) {
        return couple(run) < cache.pairs ? couple(run) + cache.pairs : 2 * couple(run) + RUN;
    }

    MEMBER static void load_run(float *to, const float *from, bool real, float otherwise) {
        Floats<RUN> run;
#pragma unroll
        for (uint32_t i = 0; i < RUN; i++) {
            run.of[i] = otherwise;
        }
        if (real) {
            run = *(const Floats<RUN> *)from;
        }
#pragma unroll
        for (uint32_t i = 0; i < RUN; i++) {
            to[i] = run.of[i];
        }
    }

    MEMBER static Head load(const CacheView &cache, const float *values, uint32_t size,
                            float padding) {
        Head head;
#pragma unroll
        for (uint32_t run = 0; run < RUNS; run++) {
            bool real = 2 * couple(run) < size;
            load_run(head.first + run * RUN, values + first_column(cache, run), real, padding);
            load_run(head.second + run * RUN, values + second_column(cache, run), real, padding);
        }
        return head;
    }

    MEMBER static Head load(const CacheView &cache, const float *values) {
        return load(cache, values, cache.head_size, 0);
    }

    MEMBER static Head weights_of(const CacheView &cache, const NormedHeads &heads) {
        bool weighs = heads.weight && heads.epsilon > 0;
        return load(cache, weighs ? heads.weight : heads.values, weighs ? cache.head_size : 0, 1);
    }

    // Cosines and sines, which leave all but so many pairs as they are.
    MEMBER static Head turns_of(const CacheView &cache, uint32_t row, uint32_t pairs) {
        const float *cosines = cache.turns + (size_t)row * (2 * cache.pairs);
        const float *sines = cosines + cache.pairs;
        Head head;
#pragma unroll
        for (uint32_t run = 0; run < RUNS; run++) {
            load_run(head.first + run * RUN, cosines + couple(run), couple(run) < pairs, 1);
            load_run(head.second + run * RUN, sines + couple(run), couple(run) < pairs, 0);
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

    // Calls `take(column, run)` for this lane's runs below `width`, each column passed through
    // `map`.
    template <typename Map, typename Take>
    MEMBER void each(const CacheView &cache, uint32_t width, Map map, Take take) const {
#pragma unroll
        for (uint32_t run = 0; run < RUNS; run++) {
            Floats<RUN> mapped[2];
#pragma unroll
            for (uint32_t i = 0; i < RUN; i++) {
                mapped[0].of[i] = map(first[run * RUN + i]);
                mapped[1].of[i] = map(second[run * RUN + i]);
            }
            if (2 * couple(run) < width) {
                take(first_column(cache, run), mapped[0]);
                take(second_column(cache, run), mapped[1]);
            }
        }
    }

    MEMBER void write(const CacheView &cache, uint32_t width, float *out) const {
        each(
            cache, width, [](float x) { return x; },
            [&](uint32_t column, Floats<RUN> run) { *(Floats<RUN> *)(out + column) = run; });
    }
};

// A slot's key or value on its way into the cache.
template <uint32_t WIDTH, uint32_t RUN> struct NewHead {
    const CacheView &cache;
    uint32_t kv_head;
    uint32_t is_value;
    uint32_t slot; // In its page.
    uint8_t *layer;
    Head<WIDTH, RUN> head;

    // Awaits the kernel's inputs.
    MEMBER NewHead(const StoreTask &task, uint32_t row, uint32_t head_index, uint32_t value)
        : cache(task.cache), kv_head(head_index), is_value(value) {
        const NormedHeads &heads = task.heads[is_value];
        const DeviceRow &own = cache.rows[row];
        slot = own.slot % PAGE_SLOTS;
        layer = (uint8_t *)own.pages[cache.kind][own.slot / PAGE_SLOTS] + cache.page_offset;
        auto weights = head.weights_of(cache, heads);
        const float *input = heads.values + (size_t)(row * cache.heads + kv_head) * heads.stride;
        await_inputs();
        head = head.load(cache, input);
        auto turns = head.turns_of(cache, row, is_value ? 0 : cache.pairs);
        head.multiply(weights, head.norm_factor(cache, heads.epsilon));
        head.rotate(turns);
    }

    MEMBER void write_f32() const {
        uint32_t rows_before = (kv_head * 2 + is_value) * PAGE_SLOTS + slot;
        head.write(cache, cache.width, (float *)layer + rows_before * cache.width);
    }

    // A key keeps a NaN, which then reaches exactly the rows that see it. A value's would spread in
    // a tensor core to rows that mask its slot, so it saturates too.
    //
    // `copy` is a copy of the first `copy_size` bytes of the KV head, and is kept up to date.
    MEMBER void write_f16(uint32_t width, uint8_t *copy, int32_t copy_size) const {
        uint32_t keys_size = width * 2 * PAGE_SLOTS;
        uint8_t *stored = layer + kv_head * 2 * keys_size;
        auto saturate = [&](float x) {
            return x != x && !is_value ? x : fminf(fmaxf(x, -F16_LARGEST), F16_LARGEST);
        };
        head.each(cache, width, saturate, [&](uint32_t column, Floats<RUN> run) {
            auto halves = narrow_to_f16(run);
            uint32_t at = is_value * keys_size + strip_offset(PAGE_SLOTS, slot, column);
            *(decltype(halves) *)(stored + at) = halves;
            if ((int32_t)at < copy_size) {
                *(decltype(halves) *)(copy + at) = halves;
            }
        });
    }
};
