// Brings queries into shared memory as F16 strips, with a note on each.
#pragma once

#include "backend/cuda/kernels/softmax.cuh"

#define F32_EXPONENT_MASK 0x7F800000U

// WARPS consecutive warps share the work on a team's QUERIES.
template <uint32_t WIDTH, uint32_t QUERIES, uint32_t WARPS> struct TeamQueries {
    const AttendTask &task;
    uint32_t count; // Of those that exist.
    // Lane i knows of the warp's query i. Those past the last repeat it.
    uint32_t row;
    QueryNote note;

    MEMBER static uint32_t query_of(uint32_t i) {
        return i * WARPS + warp_index() % WARPS;
    }

    MEMBER TeamQueries(const AttendTask &whole, const QueryBlock &block, uint32_t team)
        : task(whole), count(min(block.count - min(block.count, team * QUERIES), QUERIES)) {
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
    template <uint32_t RUN>
    MEMBER void write(Head<WIDTH, RUN> head, const Head<WIDTH, RUN> &weights,
                      const Head<WIDTH, RUN> &turns, uint8_t *strips, uint32_t i) {
        const CacheView &cache = task.store.cache;
        float factor = head.norm_factor(cache, task.queries.epsilon);
        head.multiply(weights, 1);
        head.rotate(turns);
        float largest = fminf(fmaxf(head.largest_magnitude(), 1e-30F), 1e30F);
        uint32_t exponent = __float_as_uint(largest) & F32_EXPONENT_MASK;
        float inverse = __uint_as_float(2 * __float_as_uint(1.0F) - exponent);
        auto shrink = [&](float x) { return x * inverse; };
        head.each(cache, WIDTH, shrink, [&](uint32_t column, Floats<RUN> run) {
            auto halves = narrow_to_f16(run);
            *(decltype(halves) *)(strips + strip_offset(QUERIES, query_of(i), column)) = halves;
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

    template <uint32_t RUN, uint32_t BATCH> MEMBER void write_all(uint8_t *strips) {
        using Query = Head<WIDTH, RUN>;
        const CacheView &cache = task.store.cache;
        Query weights = Query::weights_of(cache, task.queries);
        await_inputs();
        if constexpr (BATCH > 2) {
            prefetch();
        }
#pragma unroll 1
        for (uint32_t first = 0; query_of(first) < count; first += BATCH) {
            Query heads[BATCH];
            Query turns[BATCH];
#pragma unroll
            for (uint32_t i = 0; i < BATCH; i++) {
                uint32_t index = __shfl_sync(ALL_LANES, note.index, first + i);
                heads[i] = Query::load(cache, query_input(task, index));
                turns[i] = Query::turns_of(cache, __shfl_sync(ALL_LANES, row, first + i));
            }
#pragma unroll
            for (uint32_t i = 0; i < BATCH; i++) {
                write(heads[i], weights, turns[i], strips, first + i);
            }
        }
    }

    // Awaits the kernel's inputs, and fetches BATCH queries a trip. The team then needs a barrier.
    template <uint32_t BATCH, bool MIXED = false>
    MEMBER void prepare(uint8_t *strips, QueryNote *notes) {
        if (MIXED || moves_vectors(&task.store.cache)) {
            write_all<VECTOR_RUN, BATCH>(strips);
        } else {
            write_all<1, 1>(strips);
        }
        if (lane_index() < QUERIES / WARPS) {
            notes[query_of(lane_index())] = note;
        }
    }
};
