// Streams one KV head's tiles through a ring in shared memory: a tile's keys, then its values.
#pragma once

#include "backend/cuda/kernels/softmax.cuh"

#define NO_SLOT 0xFFFFFFFFU

// Finds the block's KV head in consecutive pages. A warp looks up a page a lane.
template <uint32_t WIDTH> struct PageWalk {
    static constexpr uint32_t HEAD_BYTES = 2 * WIDTH * PAGE_SLOTS * 2;

    void *const *pages;
    uint64_t head_offset;
    Range tiles;
    uint64_t lane_page;

    MEMBER PageWalk(const AttendTask &task, const QueryBlock &block, Range wanted)
        : pages(task.store.cache.rows[block.first / task.group].pages[task.store.cache.kind]),
          head_offset(task.store.cache.page_offset + blockIdx.x * HEAD_BYTES), tiles(wanted),
          lane_page(0) {
    }

    MEMBER const uint8_t *head_in(uint32_t tile) {
        uint32_t lane = (tile - tiles.first) % WARP_LANES;
        if (lane == 0 && tile + lane_index() < tiles.end) {
            lane_page = (uint64_t)pages[tile + lane_index()];
        }
        return (const uint8_t *)(__shfl_sync(ALL_LANES, lane_page, lane) + head_offset);
    }
};

// THREADS is the block's, or 0 if only the launch knows.
template <uint32_t WIDTH, uint32_t STAGES, uint32_t THREADS> struct PanelRing {
    static constexpr uint32_t PANEL_BYTES = PANEL_COLUMNS(WIDTH) * PAGE_SLOTS * 2;
    static constexpr uint32_t HEAD_BYTES = PageWalk<WIDTH>::HEAD_BYTES;
    static constexpr uint32_t BYTES = STAGES * PANEL_BYTES;
    static constexpr bool TAKES_NEW_ROWS = true; // The block may store a row, and copy it in.
    static constexpr bool MIXED = false; // Mixed queries always move as vectors, and have no gates.
    // A thread has the same place in each of a panel's half strips.
    static constexpr uint32_t HALF_STRIP = STRIP_BYTES / 2;

    PageWalk<WIDTH> walk;
    Range slots; // Others read as zeros, since they may hold anything.
    // The next panel to fetch.
    uint32_t tile;
    uint32_t offset;
    const uint8_t *head;
    // Offsets in the ring. They are equal only before the first panel is taken.
    uint32_t to_fill;
    uint32_t to_take;

    MEMBER PanelRing(const AttendTask &task, const QueryBlock &block, Range seen, Range tiles)
        : walk(task, block, tiles), slots(seen), tile(tiles.first), offset(0),
          head(walk.head_in(tile)), to_fill(0), to_take(0) {
    }

    MEMBER static uint32_t after(uint32_t stage) {
        return stage + PANEL_BYTES == BYTES ? 0 : stage + PANEL_BYTES;
    }

    MEMBER void copy_chunks(uint32_t at, uint32_t skipped) const {
        uint8_t *to = shared_memory() + to_fill + at;
        const uint8_t *from = head + offset + at;
#pragma unroll
        for (uint32_t half = 0; half < PANEL_BYTES; half += HALF_STRIP) {
            uint32_t slot =
                tile * PAGE_SLOTS + (half % STRIP_BYTES) / STRIP_ROW_BYTES + at / STRIP_ROW_BYTES;
            if (skipped == NO_SLOT || slot != skipped) {
                copy_async_or_zero(to + half, from + half,
                                   slot - slots.first < slots.end - slots.first);
            }
        }
    }

    MEMBER void fetch(uint32_t skipped) {
        if (tile == walk.tiles.end) {
            return;
        }
        uint32_t at = threadIdx.x * CHUNK_BYTES;
#pragma unroll 1
        do {
            copy_chunks(at, skipped);
            at += blockDim.x * CHUNK_BYTES;
        } while (THREADS * CHUNK_BYTES < HALF_STRIP && at < HALF_STRIP);
        to_fill = after(to_fill);
        offset += PANEL_BYTES;
        if (offset == HEAD_BYTES) {
            offset = 0;
            head = walk.head_in(++tile);
        }
    }

    // Fills the ring, but for the slot `skipped`, and asks for the rest of a tile. The last panel's
    // group is closed by `take`.
    MEMBER void start(uint32_t skipped) {
#pragma unroll 1
        for (uint32_t stage = 0; stage < STAGES; stage++) {
            fetch(skipped);
            if (stage + 1 < STAGES) {
                commit_copies();
            }
        }
#pragma unroll 1
        for (uint32_t at = offset + threadIdx.x * LINE_BYTES;
             THREADS > 0 && tile < walk.tiles.end && at < HEAD_BYTES; at += THREADS * LINE_BYTES) {
            prefetch_line(head + at);
        }
    }

    // Includes a barrier, after which the last panel's stage is refilled.
    MEMBER const uint8_t *take() {
        await_copies<STAGES - 2>();
        __syncthreads();
        if (to_fill != to_take) {
            fetch(NO_SLOT);
        }
        commit_copies();
        const uint8_t *panel = shared_memory() + to_take;
        to_take = after(to_take);
        return panel;
    }
};
