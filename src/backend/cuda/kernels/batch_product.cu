// For the tokens of a batch in decode. A block takes so few tiles that even a small matrix fills
// the card. A warp takes one segment of them, and fetches its own columns of the tokens, so no warp
// waits for another until their sums are added.
//
// Shared memory is a part for each warp. That is a ring of stages, each [token] activations, with
// 16-byte chunk c of token t at c ^ t % 8, and then [tile] records. At the end it is
// [tile][octet of tokens][lane] quads of sums. In a pair, the even tiles are the gate's.
#include "backend/cuda/kernels/products.cuh"

template <uint32_t TOKENS, bool COMMON> struct BatchWarp {
    static constexpr uint32_t MOST_TILES = BATCH_MOST_TILES(COMMON);
    static constexpr uint32_t OCTETS = TOKENS / 8;
    static constexpr uint32_t TOKENS_SIZE = TOKENS * TOKEN_BLOCK_SIZE;

    const ProductTask &task;
    const Share &share;
    uint32_t tiles;
    const uint8_t *first_records[MOST_TILES];
    float sums[MOST_TILES][OCTETS][4] = {};

    MEMBER BatchWarp(const ProductTask &whole, const Share &own)
        : task(whole), share(own), tiles(whole.strip_tiles << whole.paired) {
#pragma unroll
        for (uint32_t tile = 0; tile < MOST_TILES; tile++) {
            first_records[tile] = tile_at(task, matrix_of(tile), share.group, place_of(tile));
        }
    }

    MEMBER const ProductMatrix &matrix_of(uint32_t tile) const {
        return task.matrices[task.paired ? tile % 2 : share.matrix];
    }

    // Among its matrix's tiles.
    MEMBER uint32_t place_of(uint32_t tile) const {
        return share.strip * task.strip_tiles + (tile >> task.paired);
    }

    MEMBER uint8_t *part_of(uint32_t warp) const {
        return shared_memory() + warp * task.warp_size;
    }

    MEMBER uint32_t record_offset(uint32_t tile) const {
        return TOKENS_SIZE + tile * (COMMON ? COMMON_RECORD_SIZE : task.record_size);
    }

    MEMBER uint8_t *stage_at(uint32_t index) const {
        return part_of(warp_index()) + index * record_offset(tiles);
    }

    MEMBER void fetch_weights(uint32_t block, uint8_t *stage) const {
#pragma unroll
        for (uint32_t tile = 0; tile < MOST_TILES; tile++) {
            RecordFormat format = matrix_of(tile).format;
            uint32_t offset = block * (COMMON ? COMMON_RECORD_SIZE : format.size);
            if (tile < tiles) {
                fetch_record<COMMON>(stage + record_offset(tile), first_records[tile] + offset,
                                     format);
            }
        }
    }

    // What the places past the group's end hold reaches only their own sums.
    MEMBER void fetch_tokens(uint32_t block, uint8_t *stage) const {
        uint32_t pitch = task.blocks * TOKEN_BLOCK_SIZE;
        uint32_t chunk = lane_index() % 8;
        const uint8_t *input = (const uint8_t *)task.input + (size_t)share.group.first * pitch;
#pragma unroll
        for (uint32_t first = 0; first < TOKENS; first += WARP_LANES / 8) {
            uint32_t token = first + lane_index() / 8;
            if (token < share.group.count) {
                copy_async(stage + token * TOKEN_BLOCK_SIZE + 16 * (chunk ^ token % 8),
                           input + (token * pitch + block * TOKEN_BLOCK_SIZE + 16 * chunk));
            }
        }
    }

    MEMBER void start(uint32_t first, uint32_t end) const {
        uint32_t filled = min(task.stages, end - first);
#pragma unroll 1
        for (uint32_t stage = 0; stage < filled; stage++) {
            fetch_weights(first + stage, stage_at(stage));
        }
        await_inputs();
        release_next();
#pragma unroll 1
        for (uint32_t stage = 0; stage < task.stages; stage++) {
            if (stage < filled) {
                fetch_tokens(first + stage, stage_at(stage));
            }
            commit_copies();
        }
    }

    MEMBER void await_stage() const {
        static_assert(BATCH_MOST_STAGES == 4 && BATCH_FEWEST_STAGES == 2, "each count has a case");
        if (task.stages == 4) {
            await_copies<3>();
        } else if (task.stages == 3) {
            await_copies<2>();
        } else {
            await_copies<1>();
        }
        __syncwarp();
    }

    MEMBER static void load_tokens(uint32_t b[OCTETS][2 * RECORD_STEPS], const uint8_t *stage) {
#pragma unroll
        for (uint32_t i = 0; i < 2 * OCTETS; i++) {
            uint32_t token = i / 2 * 8 + lane_index() % 8;
            uint32_t chunk = (i % 2 * 4 + lane_index() / 8) ^ lane_index() % 8;
            load_matrices(b[i / 2] + i % 2 * 4, stage + token * TOKEN_BLOCK_SIZE + 16 * chunk);
        }
    }

    MEMBER void multiply_stage(const uint8_t *stage) {
        uint32_t b[OCTETS][2 * RECORD_STEPS];
        load_tokens(b, stage);
#pragma unroll
        for (uint32_t tile = 0; tile < MOST_TILES; tile++) {
            if (tile == tiles) {
                return;
            }
            uint32_t pairs[RECORD_PAIRS];
            dequantize<COMMON>(pairs, stage + record_offset(tile), matrix_of(tile).format);
#pragma unroll
            for (uint32_t i = 0; i < RECORD_STEPS * OCTETS; i++) {
                uint32_t step = i / OCTETS;
                const uint32_t *own = b[i % OCTETS] + 2 * step;
                mma_bf16(sums[tile][i % OCTETS], pairs + 4 * step, own[0], own[1]);
            }
        }
    }

    MEMBER void sum_segment() {
        uint32_t block = segment_start(task, warp_index());
        uint32_t end = segment_start(task, warp_index() + 1);
        start(block, end);
#pragma unroll 1
        for (uint32_t stage = 0; block < end; block++) {
            await_stage();
            multiply_stage(stage_at(stage));
            __syncwarp();
            if (block + task.stages < end) {
                fetch_weights(block + task.stages, stage_at(stage));
                fetch_tokens(block + task.stages, stage_at(stage));
            }
            commit_copies();
            stage = stage + 1 == task.stages ? 0 : stage + 1;
        }
    }

    MEMBER float4 &quad_of(uint32_t warp, uint32_t tile, uint32_t octet) const {
        return ((float4 *)part_of(warp))[(tile * OCTETS + octet) * WARP_LANES + lane_index()];
    }

    MEMBER void share_sums() const {
#pragma unroll
        for (uint32_t i = 0; i < MOST_TILES * OCTETS; i++) {
            const float *own = sums[i / OCTETS][i % OCTETS];
            if (i / OCTETS < tiles) {
                quad_of(warp_index(), i / OCTETS, i % OCTETS) = {own[0], own[1], own[2], own[3]};
            }
        }
        __syncthreads();
    }

    MEMBER float4 add_segments(uint32_t tile, uint32_t octet) const {
        float4 total = {};
#pragma unroll
        for (uint32_t segment = 0; segment < MOST_SEGMENTS; segment++) {
            if (segment < task.segments) {
                float4 term = quad_of(segment, tile, octet);
                total = {total.x + term.x, total.y + term.y, total.z + term.z, total.w + term.w};
            }
        }
        return total;
    }

    MEMBER void finish_quad(uint32_t tile, uint32_t octet) const {
        float4 totals = add_segments(tile, octet);
        float4 ups = task.paired ? add_segments(tile + 1, octet) : float4{};
#pragma unroll 1
        for (uint32_t i = 0; i < 4; i++) {
            uint32_t row = place_of(tile) * TILE_ROWS + lane_index() / 4 + i / 2 * 8;
            uint32_t index = octet * 8 + lane_index() % 4 * 2 + i % 2;
            if (index < share.group.count && row < result_rows(task, share)) {
                write_result(task, share, share.group.first + index, row, totals.x, ups.x);
            }
            totals = {totals.y, totals.z, totals.w, 0};
            ups = {ups.y, ups.z, ups.w, 0};
        }
    }

    MEMBER void run() {
        sum_segment();
        share_sums();
#pragma unroll 1
        for (uint32_t i = warp_index(); i < task.strip_tiles * OCTETS; i += task.segments) {
            finish_quad(i / OCTETS << task.paired, i % OCTETS);
        }
    }
};

template <uint32_t TOKENS, bool COMMON> DEVICE void multiply_batch(const ProductTask &task) {
    Share share = find_share(task);
    if (share.group.count == 0) {
        await_inputs();
        return;
    }
    BatchWarp<TOKENS, COMMON>(task, share).run();
}

// They claim half as many threads again as they have, which leaves registers for the small kernel
// that comes next to start beside them.
#define BATCH_CLAIMED_THREADS (3 * MOST_SEGMENTS * WARP_LANES / 2)

KERNEL(multiply_batch_8, ProductTask, BATCH_CLAIMED_THREADS, 2) {
    multiply_batch<8, true>(task);
}

KERNEL(multiply_batch_16, ProductTask, BATCH_CLAIMED_THREADS, 1) {
    multiply_batch<16, true>(task);
}

KERNEL(multiply_batch_32, ProductTask, BATCH_CLAIMED_THREADS, 1) {
    multiply_batch<BATCH_TOKENS, true>(task);
}

KERNEL(multiply_batch_any, ProductTask, BATCH_CLAIMED_THREADS, 1) {
    multiply_batch<BATCH_TOKENS, false>(task);
}
