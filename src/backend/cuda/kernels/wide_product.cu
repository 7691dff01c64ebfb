// For many tokens. A warp dequantizes two tiles in registers and uses each record for up to 64
// tokens, which the block keeps in shared memory. On Hopper four warps multiply together.
#include "backend/cuda/kernels/products.cuh"

// Among the pairs of tiles in its matrix.
DEVICE uint32_t own_pair(const Share &share) {
    return share.strip * (blockDim.x / WARP_LANES) + warp_index();
}

// Two tiles' sums, as mma leaves them.
template <uint32_t TOKENS> struct Sums {
    float at[2][TOKENS / 8][4];

    static constexpr uint32_t QUADS = 2 * TOKENS / 8;

    MEMBER float *quad(uint32_t index) {
        return at[index / (TOKENS / 8)][index % (TOKENS / 8)];
    }
};

// The ring is [stage][token] activations, with 16-byte chunk c of token t at c ^ t % 8 as wgmma
// wants, and then [warp][stage][tile] records.
template <uint32_t TOKENS, bool COMMON> struct WideRing {
    static constexpr uint32_t STAGES = WIDE_STAGES(COMMON);
    // Hopper's tensor cores may still be reading the stage before the current one.
    static constexpr uint32_t AHEAD = STAGES - 2;
    static constexpr uint32_t TOKENS_SIZE = TOKENS * TOKEN_BLOCK_SIZE;
    // So many threads fetch the activations, in so many chunks each.
    static constexpr uint32_t FETCHERS = 8 * TOKENS < WIDE_THREADS ? 8 * TOKENS : WIDE_THREADS;
    static constexpr uint32_t CHUNKS = 8 * TOKENS / FETCHERS;

    RecordFormat formats[2];
    uint32_t record_size;
    uint32_t end;
    uint8_t *own_records;
    const uint8_t *tiles[2];
    const uint8_t *inputs[CHUNKS];

    MEMBER WideRing(const ProductTask &task, const Share &share, uint32_t end_block)
        : record_size(COMMON ? COMMON_RECORD_SIZE : task.record_size), end(end_block) {
        own_records = shared_memory() + STAGES * (TOKENS_SIZE + warp_index() * 2 * record_size);
        uint32_t pair = own_pair(share);
#pragma unroll
        for (uint32_t i = 0; i < 2; i++) {
            const ProductMatrix &matrix = task.matrices[task.paired ? i : share.matrix];
            formats[i] = matrix.format;
            tiles[i] = tile_at(task, matrix, share.group, task.paired ? pair : 2 * pair + i);
        }
#pragma unroll
        for (uint32_t i = 0; i < CHUNKS; i++) {
            uint32_t token = token_of(task, share.group, (threadIdx.x + i * WIDE_THREADS) / 8);
            inputs[i] =
                (const uint8_t *)task.input + 2 * input_offset(task, token) + threadIdx.x % 8 * 16;
        }
    }

    MEMBER uint8_t *tokens_at(uint32_t stage) const {
        return shared_memory() + stage * TOKENS_SIZE;
    }

    MEMBER uint8_t *record_at(uint32_t stage, uint32_t tile) const {
        return own_records + (2 * stage + tile) * record_size;
    }

    MEMBER void fetch_weights(uint32_t block, uint32_t stage) const {
#pragma unroll
        for (uint32_t i = 0; i < 2; i++) {
            uint32_t size = COMMON ? COMMON_RECORD_SIZE : formats[i].size;
            fetch_record<COMMON>(record_at(stage, i), tiles[i] + block * size, formats[i]);
        }
    }

    MEMBER void fetch_tokens(uint32_t block, uint32_t stage) const {
        uint8_t *own = tokens_at(stage) + 16 * (threadIdx.x ^ threadIdx.x / 8 % 8);
#pragma unroll
        for (uint32_t i = 0; i < CHUNKS; i++) {
            if (threadIdx.x < FETCHERS) {
                copy_async(own + 16 * i * WIDE_THREADS, inputs[i] + block * TOKEN_BLOCK_SIZE);
            }
        }
    }

    MEMBER void start(uint32_t first) const {
        for (uint32_t stage = 0; stage < min(AHEAD, end - first); stage++) {
            fetch_weights(first + stage, stage);
        }
        await_inputs();
        release_next();
#pragma unroll
        for (uint32_t stage = 0; stage < AHEAD; stage++) {
            if (first + stage < end) {
                fetch_tokens(first + stage, stage);
            }
            commit_copies();
        }
    }

    MEMBER void fetch_ahead(uint32_t block, uint32_t stage) const {
        if (block + AHEAD < end) {
            uint32_t free_stage = stage + AHEAD < STAGES ? stage + AHEAD : stage + AHEAD - STAGES;
            fetch_weights(block + AHEAD, free_stage);
            fetch_tokens(block + AHEAD, free_stage);
        }
        commit_copies();
    }
};

// A load takes one step of two octets of tokens.
template <uint32_t TOKENS>
DEVICE void multiply_tiles(Sums<TOKENS> &sums, const uint32_t pairs[2][RECORD_PAIRS],
                           const uint8_t *tokens) {
#pragma unroll
    for (uint32_t step = 0; step < RECORD_STEPS; step++) {
        uint32_t token = lane_index() / 16 * 8 + lane_index() % 8;
        uint32_t chunk = (2 * step + lane_index() / 8 % 2) ^ lane_index() % 8;
        const uint8_t *row = tokens + token * TOKEN_BLOCK_SIZE + 16 * chunk;
#pragma unroll
        for (uint32_t eight = 0; eight < TOKENS / 8; eight += 2) {
            uint32_t b[4];
            load_matrices(b, row + 8 * eight * TOKEN_BLOCK_SIZE);
#pragma unroll
            for (uint32_t tile = 0; tile < 2; tile++) {
                mma_bf16(sums.at[tile][eight], pairs[tile] + 4 * step, b[0], b[1]);
                mma_bf16(sums.at[tile][eight + 1], pairs[tile] + 4 * step, b[2], b[3]);
            }
        }
    }
}

// Or two steps of the only one.
DEVICE void multiply_tiles(Sums<8> &sums, const uint32_t pairs[2][RECORD_PAIRS],
                           const uint8_t *tokens) {
#pragma unroll
    for (uint32_t first = 0; first < RECORD_STEPS; first += 2) {
        uint32_t chunk = (2 * first + lane_index() / 8) ^ lane_index() % 8;
        uint32_t b[4];
        load_matrices(b, tokens + lane_index() % 8 * TOKEN_BLOCK_SIZE + 16 * chunk);
#pragma unroll
        for (uint32_t i = 0; i < 4; i++) {
            uint32_t tile = i % 2;
            uint32_t step = i / 2;
            mma_bf16(sums.at[tile][0], pairs[tile] + 4 * (first + step), b[2 * step],
                     b[2 * step + 1]);
        }
    }
}

template <uint32_t TOKENS, bool COMMON>
DEVICE void multiply_block(Sums<TOKENS> &sums, const WideRing<TOKENS, COMMON> &ring, uint32_t block,
                           uint32_t stage) {
    await_copies<WideRing<TOKENS, COMMON>::AHEAD - 1>();
    __syncthreads();
    ring.fetch_ahead(block, stage);
    uint32_t pairs[2][RECORD_PAIRS];
    dequantize<COMMON>(pairs[0], ring.record_at(stage, 0), ring.formats[0]);
    dequantize<COMMON>(pairs[1], ring.record_at(stage, 1), ring.formats[1]);
    multiply_tiles(sums, pairs, ring.tokens_at(stage));
}

// Each tile is dequantized while the tensor cores work on the other.
template <uint32_t TOKENS, bool COMMON>
DEVICE void multiply_block_hopper(Sums<TOKENS> &sums, const WideRing<TOKENS, COMMON> &ring,
                                  uint32_t block, uint32_t stage) {
    await_copies<WideRing<TOKENS, COMMON>::AHEAD - 1>();
    publish_to_warpgroups();
    __syncthreads();
#pragma unroll
    for (uint32_t tile = 0; tile < 2; tile++) {
        uint32_t pairs[RECORD_PAIRS];
        await_warpgroup<1>();
        dequantize<COMMON>(pairs, ring.record_at(stage, tile), ring.formats[tile]);
        warpgroup_mma_bf16<TOKENS>(sums.at[tile], pairs, ring.tokens_at(stage));
        if (tile == 0) {
            ring.fetch_ahead(block, stage);
        }
    }
}

template <uint32_t TOKENS, bool COMMON, bool HOPPER>
DEVICE void sum_segments(Sums<TOKENS> &totals, const ProductTask &task, const Share &share) {
    uint32_t first_segment = task.partial_sums ? blockIdx.z : 0;
    uint32_t end_segment = task.partial_sums ? blockIdx.z + 1 : task.segments;
    uint32_t block = segment_start(task, first_segment);
    WideRing<TOKENS, COMMON> ring(task, share, segment_start(task, end_segment));
    ring.start(block);
    uint32_t stage = 0;
    for (uint32_t segment = first_segment; segment < end_segment; segment++) {
        Sums<TOKENS> sums = {};
        uint32_t end = segment_start(task, segment + 1);
#pragma unroll 1
        do {
            if constexpr (HOPPER) {
                multiply_block_hopper(sums, ring, block, stage);
            } else {
                multiply_block(sums, ring, block, stage);
            }
            stage = stage + 1 == ring.STAGES ? 0 : stage + 1;
        } while (++block < end);
        if constexpr (HOPPER) {
            await_warpgroup<0>();
        }
#pragma unroll
        for (uint32_t i = 0; i < 4 * sums.QUADS; i++) {
            totals.quad(i / 4)[i % 4] += settled(sums.quad(i / 4)[i % 4]);
        }
    }
}

// False in all but the last of the segments' blocks, which gets their total.
template <uint32_t TOKENS>
DEVICE bool join_segments(Sums<TOKENS> &totals, const ProductTask &task) {
    uint32_t place = blockIdx.y * gridDim.x + blockIdx.x;
    uint32_t segment_quads = Sums<WIDE_TOKENS>::QUADS * blockDim.x;
    float4 *partial =
        (float4 *)task.partial_sums + (size_t)place * task.segments * segment_quads + threadIdx.x;
#pragma unroll
    for (uint32_t i = 0; i < totals.QUADS; i++) {
        const float *quad = totals.quad(i);
        partial[blockIdx.z * segment_quads + i * blockDim.x] =
            make_float4(quad[0], quad[1], quad[2], quad[3]);
    }
    if (!arrives_last(task.tickets + place, task.segments)) {
        return false;
    }
    totals = {};
#pragma unroll 2
    for (uint32_t segment = 0; segment < task.segments; segment++) {
#pragma unroll
        for (uint32_t i = 0; i < totals.QUADS; i++) {
            float4 term = __ldcg(partial + segment * segment_quads + i * blockDim.x);
            totals.quad(i)[0] += term.x;
            totals.quad(i)[1] += term.y;
            totals.quad(i)[2] += term.z;
            totals.quad(i)[3] += term.w;
        }
    }
    return true;
}

// Leaves the warp's totals in `results`, [token][row of both tiles], unless it gives false.
template <uint32_t TOKENS, bool COMMON, bool HOPPER>
DEVICE bool multiply_strip(const ProductTask &task, const Share &share, float *results) {
    Sums<TOKENS> totals = {};
    sum_segments<TOKENS, COMMON, HOPPER>(totals, task, share);
    if (task.partial_sums && !join_segments(totals, task)) {
        return false;
    }
    __syncthreads();
    float *own = results + lane_index() % 4 * 2 * WIDE_RESULT_PITCH + lane_index() / 4;
#pragma unroll
    for (uint32_t i = 0; i < 4 * totals.QUADS; i++) {
        uint32_t token = i / 4 % (TOKENS / 8) * 8 + i % 2;
        uint32_t row = i / 4 / (TOKENS / 8) * TILE_ROWS + i % 4 / 2 * 8;
        own[token * WIDE_RESULT_PITCH + row] = totals.quad(i / 4)[i % 4];
    }
    __syncwarp();
    return true;
}

DEVICE void finish_pair(const ProductTask &task, const Share &share, uint32_t pair,
                        const uint32_t *tokens, const float *results) {
    uint32_t row = pair * TILE_ROWS + lane_index() % TILE_ROWS;
    if (row >= task.hidden_stride) {
        return;
    }
    RowFinisher gate(task.matrices[0], row, false);
    RowFinisher up(task.matrices[1], row, false);
#pragma unroll 4
    for (uint32_t i = lane_index() / TILE_ROWS; i < share.group.count; i += 2) {
        const float *sums = results + i * WIDE_RESULT_PITCH + row % TILE_ROWS;
        write_hidden(task, tokens[i], row, gate(sums[0]), up(sums[TILE_ROWS]));
    }
}

DEVICE void finish_tiles(const ProductTask &task, const Share &share, uint32_t pair,
                         const uint32_t *tokens, const float *results) {
    const ProductMatrix &matrix = task.matrices[share.matrix];
    uint32_t rows = matrix.rows;
    uint32_t row = pair * 2 * TILE_ROWS + lane_index();
    if (row >= rows) {
        return;
    }
    RowFinisher finished(matrix, row, false);
    const float *sums = results + lane_index();
    if (task.soft_cap != 0 || task.gated) {
        for (uint32_t i = 0; i < share.group.count; i++) {
            write_output(task, matrix, tokens[i], row, finished(sums[i * WIDE_RESULT_PITCH]));
        }
        return;
    }
    float *out = (float *)matrix.out + row;
#pragma unroll 8
    for (uint32_t i = 0; i < share.group.count; i++) {
        store_output(task, out + (size_t)tokens[i] * rows, finished(sums[i * WIDE_RESULT_PITCH]));
    }
}

// The choice is each block's own, since groups of experts' tokens differ in size.
template <bool FEW, bool HOPPER>
DEVICE bool multiply_group(const ProductTask &task, const Share &share, float *results) {
    if constexpr (!FEW) {
        if (!task.common) {
            return multiply_strip<WIDE_TOKENS, false, HOPPER>(task, share, results);
        }
        if (share.group.count > WIDE_FEW_TOKENS) {
            return multiply_strip<WIDE_TOKENS, true, HOPPER>(task, share, results);
        }
    } else if (share.group.count <= WIDE_FEW_TOKENS / 4) {
        return multiply_strip<WIDE_FEW_TOKENS / 4, true, HOPPER>(task, share, results);
    } else if (share.group.count <= WIDE_FEW_TOKENS / 2) {
        return multiply_strip<WIDE_FEW_TOKENS / 2, true, HOPPER>(task, share, results);
    }
    return multiply_strip<WIDE_FEW_TOKENS, true, HOPPER>(task, share, results);
}

template <bool FEW, bool HOPPER> DEVICE void multiply_wide(const ProductTask &task) {
    __shared__ uint32_t tokens[WIDE_TOKENS];
    Share share = find_share(task);
    uint32_t count = share.group.count;
    if (count == 0) {
        await_inputs();
        return;
    }
    if (threadIdx.x < count) {
        tokens[threadIdx.x] = token_of(task, share.group, threadIdx.x);
    }
    uint32_t most_tokens = FEW ? WIDE_FEW_TOKENS : WIDE_TOKENS;
    float *results = (float *)shared_memory() + warp_index() * most_tokens * WIDE_RESULT_PITCH;
    bool has_results = multiply_group<FEW, HOPPER>(task, share, results);
    uint32_t pair = own_pair(share);
    if (has_results && task.paired) {
        finish_pair(task, share, pair, tokens, results);
    } else if (has_results) {
        finish_tiles(task, share, pair, tokens, results);
    }
}

KERNEL(multiply_wide, ProductTask, WIDE_THREADS, 2) {
    multiply_wide<false, false>(task);
}

KERNEL(multiply_wide_hopper, ProductTask, WIDE_THREADS, 2) {
    multiply_wide<false, HAS_WARPGROUPS>(task);
}

// So few tokens are no quicker with warpgroups.
KERNEL(multiply_few, ProductTask, FEW_MOST_WARPS *WARP_LANES, 1) {
    multiply_wide<true, false>(task);
}
