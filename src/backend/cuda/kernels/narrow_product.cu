// For a few tokens, where the only cost is to read the weights. A warp streams consecutive
// segments, which are consecutive in memory too, and has the first records on their way before the
// kernel's input exists.
//
// Shared memory is [warp] rings of records, [token] activations, and [segment of the strip][token]
// [row] sums. In a pair, the gate's segments and warps come before the up projection's.
#include "backend/cuda/kernels/products.cuh"
#include "backend/cuda/kernels/rows.cuh"

static_assert(NARROW_WARPS * WARP_LANES == ROW_THREADS, "a block can encode its own token");

DEVICE uint32_t token_pitch(const ProductTask &task) {
    return task.blocks * TOKEN_BLOCK_SIZE + NARROW_TOKEN_PADDING;
}

DEVICE uint8_t *staged_tokens(const ProductTask &task) {
    return shared_memory() + NARROW_WARPS * NARROW_STAGES * task.record_size;
}

DEVICE float *segment_sums(const ProductTask &task, uint32_t index) {
    uint8_t *start = staged_tokens(task) + task.group_tokens * token_pitch(task);
    return (float *)start + index * task.group_tokens * TILE_ROWS;
}

DEVICE void encode_token(const ProductTask &task, TokenGroup group) {
    NormedRow<true> row(task.unencoded, token_of(task, group, 0) / task.input_divisor);
    uint16_t *staged = (uint16_t *)staged_tokens(task);
    await_inputs();
    release_next();
    row.read(task.blocks * BLOCK_COLUMNS,
             [&](uint32_t i, float4 quad, bool) { store_bf16_quad(staged + own_column(i), quad); });
}

// Lane i finds token i.
DEVICE void copy_tokens(const ProductTask &task, TokenGroup group) {
    uint8_t *staged = staged_tokens(task);
    uint64_t own_offset = 2 * input_offset(task, token_of(task, group, lane_index()));
    await_inputs();
    release_next();
#pragma unroll 1
    for (uint32_t i = 0; i < group.count; i++) {
        const uint8_t *input =
            (const uint8_t *)task.input + __shfl_sync(ALL_LANES, own_offset, (int)i);
#pragma unroll 1
        for (uint32_t at = 16 * threadIdx.x; at < task.blocks * TOKEN_BLOCK_SIZE;
             at += 16 * ROW_THREADS) {
            copy_async(staged + i * token_pitch(task) + at, input + at);
        }
    }
    commit_copies();
    await_copies<0>();
}

struct NarrowWarp {
    RecordFormat format;
    uint32_t segment; // The next, counted through the tiles of the strip.
    uint32_t end;
    uint32_t unfetched;  // Records.
    const uint8_t *next; // The first of them.
    uint8_t *ring;
    float *sums;

    MEMBER static uint32_t record_of(const ProductTask &task, uint32_t index) {
        return index * task.blocks >> segment_shift(task);
    }

    MEMBER NarrowWarp(const ProductTask &task, const Share &share) {
        uint32_t own = (task.strip_tiles * task.segments << task.paired) / NARROW_WARPS;
        uint32_t part = (warp_index() << task.paired) / NARROW_WARPS;
        const ProductMatrix &matrix = task.matrices[share.matrix + part];
        uint32_t first_tile = share.strip * task.strip_tiles;
        uint32_t tiles = (matrix.rows + TILE_ROWS - 1) / TILE_ROWS;
        format = matrix.format;
        segment = (warp_index() - part * NARROW_WARPS / 2) * own;
        end = max(segment, min(segment + own, (tiles - min(tiles, first_tile)) * task.segments));
        unfetched = record_of(task, end) - record_of(task, segment);
        next =
            tile_at(task, matrix, share.group, first_tile) + record_of(task, segment) * format.size;
        ring = shared_memory() + warp_index() * NARROW_STAGES * task.record_size;
        sums = segment_sums(task, warp_index() * own);
    }

    template <bool COMMON> MEMBER uint32_t record_size() const {
        return COMMON ? COMMON_RECORD_SIZE : format.size;
    }

    template <bool COMMON> MEMBER void fetch(uint8_t *stage) {
        if (unfetched > 0) {
            fetch_record<COMMON>(stage, next, format);
            next += record_size<COMMON>();
            unfetched--;
        }
        commit_copies();
    }

    template <bool COMMON> MEMBER void start() {
#pragma unroll
        for (uint32_t stage = 0; stage < NARROW_STAGES; stage++) {
            fetch<COMMON>(ring + stage * record_size<COMMON>());
        }
    }

    template <bool COMMON>
    MEMBER void multiply_record(float own_sums[4], const uint8_t *stage,
                                const uint8_t *tokens) const {
        uint32_t b[2 * RECORD_STEPS];
        uint32_t pairs[RECORD_PAIRS];
        load_matrices(b, tokens);
        load_matrices(b + 4, tokens + TOKEN_BLOCK_SIZE / 2);
        dequantize<COMMON>(pairs, stage, format);
#pragma unroll
        for (uint32_t step = 0; step < RECORD_STEPS; step++) {
            mma_bf16(own_sums, pairs + 4 * step, b[2 * step], b[2 * step + 1]);
        }
    }

    MEMBER void keep_sums(const ProductTask &task, const float own_sums[4]) {
#pragma unroll
        for (uint32_t i = 0; i < 4; i++) {
            uint32_t token = lane_index() % 4 * 2 + i % 2;
            if (token < task.group_tokens) {
                sums[token * TILE_ROWS + lane_index() / 4 + i / 2 * 8] = own_sums[i];
            }
        }
        sums += task.group_tokens * TILE_ROWS;
    }

    template <bool COMMON> MEMBER void run(const ProductTask &task, TokenGroup group) {
        const uint8_t *own_tokens = staged_tokens(task) +
                                    min(lane_index() % 8, group.count - 1) * token_pitch(task) +
                                    lane_index() / 8 * 16;
        uint8_t *stage = ring;
        uint8_t *last_stage = ring + (NARROW_STAGES - 1) * record_size<COMMON>();
        for (; segment < end; segment++) {
            uint32_t index = segment & (task.segments - 1);
            const uint8_t *tokens = own_tokens + segment_start(task, index) * TOKEN_BLOCK_SIZE;
            const uint8_t *tokens_end =
                own_tokens + segment_start(task, index + 1) * TOKEN_BLOCK_SIZE;
            float own_sums[4] = {};
#pragma unroll 1
            do {
                await_copies<NARROW_STAGES - 1>();
                __syncwarp();
                multiply_record<COMMON>(own_sums, stage, tokens);
                __syncwarp();
                fetch<COMMON>(stage);
                stage = stage == last_stage ? ring : stage + record_size<COMMON>();
                tokens += TOKEN_BLOCK_SIZE;
            } while (tokens != tokens_end);
            keep_sums(task, own_sums);
        }
    }
};

// `tile` counts within the strip, and on through the up projection's.
DEVICE float add_segments(const ProductTask &task, uint32_t tile, uint32_t token) {
    const float *sums =
        segment_sums(task, tile * task.segments) + token * TILE_ROWS + threadIdx.x % TILE_ROWS;
    float total = 0;
#pragma unroll
    for (uint32_t segment = 0; segment < MOST_SEGMENTS; segment++) {
        if (segment < task.segments) {
            total += sums[segment * task.group_tokens * TILE_ROWS];
        }
    }
    return total;
}

DEVICE void finish_strip(const ProductTask &task, const Share &share) {
    uint32_t count = share.group.count;
    for (uint32_t i = threadIdx.x / TILE_ROWS; i < task.strip_tiles * count;
         i += ROW_THREADS / TILE_ROWS) {
        uint32_t tile = count == 1 ? i : i / count;
        uint32_t index = i - tile * count;
        uint32_t row =
            (share.strip * task.strip_tiles + tile) * TILE_ROWS + threadIdx.x % TILE_ROWS;
        if (row >= result_rows(task, share)) {
            return;
        }
        uint32_t token = token_of(task, share.group, index);
        float up = task.paired ? add_segments(task, task.strip_tiles + tile, index) : 0.0F;
        write_result(task, share, token, row, add_segments(task, tile, index), up);
    }
}

KERNEL(multiply_narrow, ProductTask, ROW_THREADS, 4) {
    Share share = find_share(task);
    if (share.group.count == 0) {
        await_inputs();
        return;
    }
    NarrowWarp warp(task, share);
    task.common ? warp.start<true>() : warp.start<false>();
    task.unencoded.values ? encode_token(task, share.group) : copy_tokens(task, share.group);
    __syncthreads();
    task.common ? warp.run<true>(task, share.group) : warp.run<false>(task, share.group);
    __syncthreads();
    finish_strip(task, share);
}
