// Streams one KV head's tiles through a ring in shared memory: a tile's keys, then its values.
#pragma once

#include "backend/cuda/kernels/softmax.cuh"

#define NO_SLOT 0xFFFFFFFFU

template <uint32_t WIDTH, uint32_t STAGES> struct PanelRing {
    static constexpr uint32_t PANEL_BYTES = PANEL_COLUMNS(WIDTH) * PAGE_SLOTS * 2;
    static constexpr uint32_t HEAD_BYTES = 2 * WIDTH * PAGE_SLOTS * 2;
    static constexpr uint32_t BYTES = STAGES * PANEL_BYTES;

    void *const *pages;
    size_t head_offset;
    Range slots; // Others read as zeros, since they may hold anything.
    uint32_t end_tile;
    // The next panel to fetch. The page after its own is looked up a tile ahead.
    uint32_t tile;
    uint32_t offset;
    const uint8_t *page;
    const uint8_t *next_page;
    // Offsets in the ring. They are equal only before the first panel is taken.
    uint32_t to_fill;
    uint32_t to_take;

    MEMBER PanelRing(const CacheView &cache, uint32_t row, uint32_t kv_head, Range seen,
                     Range tiles)
        : pages(cache.rows[row].pages[cache.kind]),
          head_offset(cache.page_offset + kv_head * HEAD_BYTES), slots(seen), end_tile(tiles.end),
          tile(tiles.first), offset(0), page(page_at(tile)), next_page(page_at(tile + 1)),
          to_fill(0), to_take(0) {
    }

    MEMBER const uint8_t *page_at(uint32_t index) const {
        return index < end_tile ? (const uint8_t *)pages[index] : nullptr;
    }

    MEMBER static uint32_t after(uint32_t stage) {
        return stage + PANEL_BYTES == BYTES ? 0 : stage + PANEL_BYTES;
    }

    MEMBER void copy_panel(uint32_t skipped) const {
        uint8_t *to = shared_memory() + to_fill;
        const uint8_t *from = page + head_offset + offset;
        uint32_t start = tile * PAGE_SLOTS;
        if (start >= slots.first && start + PAGE_SLOTS <= min(slots.end, skipped)) {
#pragma unroll 1
            for (uint32_t at = threadIdx.x * 16; at < PANEL_BYTES / 2; at += blockDim.x * 16) {
                copy_async(to + at, from + at);
                copy_async(to + at + PANEL_BYTES / 2, from + at + PANEL_BYTES / 2);
            }
            return;
        }
#pragma unroll 1
        for (uint32_t at = threadIdx.x * 16; at < PANEL_BYTES; at += blockDim.x * 16) {
            uint32_t slot = start + at / STRIP_ROW_BYTES % PAGE_SLOTS;
            if (slot != skipped) {
                copy_async_or_zero(to + at, from + at, slot >= slots.first && slot < slots.end);
            }
        }
    }

    MEMBER void fetch(uint32_t skipped) {
        if (tile < end_tile) {
            copy_panel(skipped);
        }
        to_fill = after(to_fill);
        offset += PANEL_BYTES;
        if (offset == HEAD_BYTES) {
            offset = 0;
            page = next_page;
            next_page = page_at(++tile + 1);
        }
    }

    // Fills the ring, but for the slot `skipped`. The last panel's group is closed by `take`.
    MEMBER void start(uint32_t skipped) {
#pragma unroll 1
        for (uint32_t stage = 0; stage + 1 < STAGES; stage++) {
            fetch(skipped);
            commit_copies();
        }
        fetch(skipped);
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
