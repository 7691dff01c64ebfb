// For a few tokens, where the only cost is to read the weights. Every warp has its records on their
// way before the kernel's input exists, and needs no barrier until it has its sums.
#include "backend/cuda/kernels/products.cuh"

// Beyond the ring, so many bytes of a segment are asked into the second-level cache.
#define PREFETCH_SIZE 4096
#define CACHE_LINE 128

template <uint32_t PARTS, bool COMMON> struct NarrowWarp {
    static constexpr uint32_t STAGES = NARROW_STAGES(COMMON);

    const ProductTask &task;
    const ProductMatrix *matrices; // [PARTS]
    uint32_t tokens;
    uint32_t length; // Of the segment, in records.
    uint32_t record_size;
    uint32_t stage_size; // Its records, and then its tokens.
    uint8_t *ring;
    const uint8_t *records[PARTS];
    const uint8_t *inputs[2]; // This lane's 16 bytes of tokens lane / 8 and lane / 8 + 4.

    MEMBER NarrowWarp(const ProductTask &whole, const Share &share, uint32_t tile, uint32_t segment,
                      uint8_t *own_ring)
        : task(whole), matrices(whole.matrices + share.matrix), tokens(share.group.count),
          record_size(COMMON ? COMMON_RECORD_SIZE : whole.record_size),
          stage_size(PARTS * record_size + whole.group_tokens * NARROW_TOKEN_PITCH),
          ring(own_ring) {
        uint32_t first = segment_start(task, segment);
        length = segment_start(task, segment + 1) - first;
#pragma unroll
        for (uint32_t part = 0; part < PARTS; part++) {
            records[part] =
                tile_at(task, matrices[part], share.group, tile) + first * size_of(part);
        }
#pragma unroll
        for (uint32_t i = 0; i < 2; i++) {
            uint32_t token = token_of(task, share.group, lane_index() / 8 + 4 * i);
            size_t offset =
                input_offset(task, token) + first * BLOCK_COLUMNS + lane_index() % 8 * 8;
            inputs[i] = (const uint8_t *)task.input + 2 * offset;
        }
    }

    MEMBER uint32_t size_of(uint32_t part) const {
        return COMMON ? COMMON_RECORD_SIZE : matrices[part].format.size;
    }

    MEMBER void fetch_weights(uint32_t block, uint8_t *stage) const {
#pragma unroll
        for (uint32_t part = 0; part < PARTS; part++) {
            fetch_record<COMMON>(stage + part * record_size, records[part] + block * size_of(part),
                                 matrices[part].format);
        }
    }

    MEMBER void fetch_tokens(uint32_t block, uint8_t *stage) const {
#pragma unroll
        for (uint32_t i = 0; i < 2; i++) {
            uint32_t token = lane_index() / 8 + 4 * i;
            if (token < tokens) {
                copy_async(stage + PARTS * record_size + token * NARROW_TOKEN_PITCH +
                               lane_index() % 8 * 16,
                           inputs[i] + block * TOKEN_BLOCK_SIZE);
            }
        }
    }

    MEMBER void prefetch_weights() const {
#pragma unroll
        for (uint32_t part = 0; part < PARTS; part++) {
            uint32_t at = STAGES * size_of(part) + lane_index() * CACHE_LINE;
            if (at < length * size_of(part) && lane_index() * CACHE_LINE < PREFETCH_SIZE / PARTS) {
                prefetch_line(records[part] + at);
            }
        }
    }

    MEMBER void start() const {
        for (uint32_t block = 0; block < min(length, STAGES); block++) {
            fetch_weights(block, ring + block * stage_size);
        }
        prefetch_weights();
        await_inputs();
        release_next();
#pragma unroll
        for (uint32_t block = 0; block < STAGES; block++) {
            if (block < length) {
                fetch_tokens(block, ring + block * stage_size);
            }
            commit_copies();
        }
    }

    MEMBER void multiply_stage(float sums[PARTS][4], const uint8_t *stage) const {
        const uint8_t *row = stage + PARTS * record_size +
                             min(lane_index() % 8, tokens - 1) * NARROW_TOKEN_PITCH +
                             lane_index() / 8 * 16;
        uint32_t b[2 * RECORD_STEPS];
        load_matrices(b, row);
        load_matrices(b + 4, row + TOKEN_BLOCK_SIZE / 2);
#pragma unroll
        for (uint32_t part = 0; part < PARTS; part++) {
            uint32_t pairs[RECORD_PAIRS];
            dequantize<COMMON>(pairs, stage + part * record_size, matrices[part].format);
#pragma unroll
            for (uint32_t step = 0; step < RECORD_STEPS; step++) {
                mma_bf16(sums[part], pairs + 4 * step, b[2 * step], b[2 * step + 1]);
            }
        }
    }

    // Leaves [PARTS][token][row] sums at the start of the ring.
    MEMBER void run() const {
        start();
        float sums[PARTS][4] = {};
        uint8_t *stage = ring;
        for (uint32_t block = 0; block < length; block++) {
            await_copies<STAGES - 1>();
            __syncwarp();
            multiply_stage(sums, stage);
            __syncwarp();
            if (block + STAGES < length) {
                fetch_weights(block + STAGES, stage);
                fetch_tokens(block + STAGES, stage);
            }
            commit_copies();
            stage = stage == ring + (STAGES - 1) * stage_size ? ring : stage + stage_size;
        }
#pragma unroll
        for (uint32_t i = 0; i < 4 * PARTS; i++) {
            uint32_t token = lane_index() % 4 * 2 + i % 2;
            uint32_t row = lane_index() / 4 + i % 4 / 2 * 8;
            ((float *)ring)[(i / 4 * NARROW_TOKENS + token) * TILE_ROWS + row] = sums[i / 4][i % 4];
        }
    }
};

DEVICE float add_segments(const ProductTask &task, const uint8_t *rings, uint32_t index) {
    float total = 0;
#pragma unroll
    for (uint32_t segment = 0; segment < MOST_SEGMENTS; segment++) {
        if (segment < task.segments) {
            total += ((const float *)(rings + segment * task.ring_size))[index];
        }
    }
    return total;
}

template <uint32_t PARTS> DEVICE void finish_tiles(const ProductTask &task, const Share &share) {
    const ProductMatrix *matrices = task.matrices + share.matrix;
    uint32_t tiles = NARROW_WARPS / task.segments;
    uint32_t place = threadIdx.x % (tiles * TILE_ROWS);
    uint32_t row = share.strip * tiles * TILE_ROWS + place;
    const uint8_t *rings = shared_memory() + place / TILE_ROWS * task.segments * task.ring_size;
    if (row >= (PARTS == 2 ? task.hidden_stride : matrices->rows)) {
        return;
    }
    for (uint32_t i = threadIdx.x / (tiles * TILE_ROWS); i < share.group.count;
         i += 2 * task.segments) {
        uint32_t token = token_of(task, share.group, i);
        uint32_t index = i * TILE_ROWS + row % TILE_ROWS;
        float first = RowFinisher(matrices[0], row, false)(add_segments(task, rings, index));
        if constexpr (PARTS == 2) {
            float up = add_segments(task, rings, NARROW_TOKENS * TILE_ROWS + index);
            write_hidden(task, token, row, first, RowFinisher(matrices[1], row, false)(up));
        } else {
            write_output(task, matrices[0], token, row, first);
        }
    }
}

template <uint32_t PARTS> DEVICE void multiply_narrow(const ProductTask &task) {
    Share share = find_share(task);
    if (share.group.count == 0) {
        await_inputs();
        return;
    }
    uint32_t tile = (share.strip * NARROW_WARPS + warp_index()) / task.segments;
    uint32_t segment = warp_index() % task.segments;
    uint8_t *ring = shared_memory() + warp_index() * task.ring_size;
    if (task.common) {
        NarrowWarp<PARTS, true>(task, share, tile, segment, ring).run();
    } else {
        NarrowWarp<PARTS, false>(task, share, tile, segment, ring).run();
    }
    __syncthreads();
    finish_tiles<PARTS>(task, share);
}

KERNEL(multiply_narrow, ProductTask, NARROW_WARPS *WARP_LANES, 4) {
    multiply_narrow<1>(task);
}

KERNEL(multiply_narrow_pair, ProductTask, NARROW_WARPS *WARP_LANES, 4) {
    multiply_narrow<2>(task);
}
