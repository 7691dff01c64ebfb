// Brings queries into shared memory as F16 strips, with a note on each.
#pragma once

#include "backend/cuda/kernels/softmax.cuh"

#define F32_EXPONENT_MASK 0x7F800000U

// WARPS consecutive warps share the work on a team's QUERIES, and each fetches BATCH in one trip.
template <uint32_t WIDTH, uint32_t QUERIES, uint32_t WARPS, uint32_t BATCH> struct TeamQueries {
    const AttendTask &task;
    uint32_t count; // Of those that exist.
    Head<WIDTH> weights;
    // Lane i knows of the warp's query i. Those past the last repeat it.
    uint32_t row;
    QueryNote note;

    MEMBER static uint32_t query_of(uint32_t i) {
        return i * WARPS + warp_index() % WARPS;
    }

    // Reads only constants.
    MEMBER TeamQueries(const AttendTask &whole, const QueryBlock &block, uint32_t team)
        : task(whole), count(block.count - min(block.count, team * QUERIES)),
          weights(Head<WIDTH>::weights_of(task.store.cache, task.queries)) {
        const CacheView &cache = task.store.cache;
        uint32_t query = query_of(lane_index());
        uint32_t number = block.first + min(team * QUERIES + query, block.count - 1);
        row = number / task.group;
        note.first_slot = first_visible(cache.window, cache.rows[row].slot);
        note.slot_count = query < count ? cache.rows[row].last_visible + 1 - note.first_slot : 0;
        note.index = query_index(task, number, blockIdx.x);
        note.factor = 0;
    }

    // The norm's factor goes to the scores, and so does the power of two that brings the largest
    // column to between 1 and 2. So no query overflows F16.
    MEMBER void write(Head<WIDTH> head, const Head<WIDTH> &turns, uint8_t *strips, uint32_t i) {
        const CacheView &cache = task.store.cache;
        float factor = head.norm_factor(cache, task.queries.epsilon);
        head.multiply(weights, 1);
        head.rotate(turns);
        float largest = fminf(fmaxf(head.largest_magnitude(), 1e-30F), 1e30F);
        uint32_t exponent = __float_as_uint(largest) & F32_EXPONENT_MASK;
        float inverse = __uint_as_float(2 * __float_as_uint(1.0F) - exponent);
        head.each(cache, WIDTH, [&](uint32_t column, float x) {
            *(uint16_t *)(strips + strip_offset(QUERIES, query_of(i), column)) =
                (uint16_t)pack_f16(x * inverse, 0);
        });
        factor = factor * __uint_as_float(exponent) * task.scale;
        note.factor = lane_index() == i ? factor : note.factor;
    }

    MEMBER void prefetch() const {
        const float *input = query_input(task, note.index);
#pragma unroll
        for (uint32_t column = 0; column < WIDTH; column += LINE_BYTES / sizeof(float)) {
            if (lane_index() < QUERIES / WARPS && column < task.store.cache.head_size) {
                prefetch_line(input + column);
            }
        }
    }

    // The team needs a barrier afterwards.
    MEMBER void prepare(uint8_t *strips, QueryNote *notes) {
        const CacheView &cache = task.store.cache;
        if constexpr (BATCH > 2) {
            prefetch();
        }
#pragma unroll 1
        for (uint32_t first = 0; query_of(first) < min(count, QUERIES); first += BATCH) {
            Head<WIDTH> heads[BATCH];
            Head<WIDTH> turns[BATCH];
#pragma unroll
            for (uint32_t i = 0; i < BATCH; i++) {
                uint32_t index = __shfl_sync(ALL_LANES, note.index, first + i);
                heads[i] = Head<WIDTH>::load(cache, query_input(task, index));
                turns[i] = Head<WIDTH>::turns_of(cache, __shfl_sync(ALL_LANES, row, first + i));
            }
#pragma unroll
            for (uint32_t i = 0; i < BATCH; i++) {
                write(heads[i], turns[i], strips, first + i);
            }
        }
        if (lane_index() < QUERIES / WARPS) {
            notes[query_of(lane_index())] = note;
        }
    }
};
