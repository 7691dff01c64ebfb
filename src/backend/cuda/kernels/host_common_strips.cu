// Products with 4-bit codes in groups of 64, through a pipeline of shared memory.
#include "backend/cuda/kernels/host_tile.cuh"

#define STAGES 3
#define GROUP_COLUMNS 64
#define STAGE_GROUPS (STAGE_COLUMNS / GROUP_COLUMNS)
#define PIECE 16 // The bytes of one copy.
#define WORD_ROW (STRIP * CODE_WORD)

struct StagedGroup {
    uint8_t scales[2 * STRIP * sizeof(uint16_t)]; // Then the biases.
    uint8_t codes[GROUP_COLUMNS * STRIP / 2];
};

// Its size puts rows that are four apart in different banks.
struct StagedRow {
    uint4 codes[STAGE_GROUPS][4];
    float2 scales[STAGE_GROUPS];
};

struct Stage {
    StagedGroup groups[2][STAGE_GROUPS];
    StagedRow rows[STRIP_TILE_ROWS];
};

static_assert(STAGES * sizeof(Stage) <= STRIP_SHARED_SIZE);

// Where a piece of a word's row is staged, so that the four quarters read different banks.
DEVICE uint32_t staged_offset(uint32_t word, uint32_t piece) {
    uint32_t quarter = word / 2;
    return word * WORD_ROW + (piece ^ (quarter % 2 + quarter / 2 * 4)) * PIECE;
}

#define ROW_PIECES (STAGE_COLUMNS / PIECE)
#define ROWS_A_PASS (STRIP_THREADS / ROW_PIECES)
#define WORD_PIECES (WORD_ROW / PIECE)

// One thread's share of the copies.
struct Fetcher {
    const uint8_t *strips[2];
    const uint4 *input;
    // In pieces from `input` on, since pointers would not fit the registers.
    uint32_t codes[STRIP_TILE_ROWS / ROWS_A_PASS];
    uint32_t scales;
    uint32_t groups;

    MEMBER explicit Fetcher(const Tile &tile) : strips{tile.strip(0), tile.strip(1)} {
        const EncodedRows &rows = tile.task.operands[0].input;
        uint32_t stride = rows.stride / PIECE;
        input = (const uint4 *)rows.data;
#pragma unroll
        for (uint32_t i = 0; i < STRIP_TILE_ROWS / ROWS_A_PASS; i++) {
            uint32_t row = tile.rows.inputs[i * ROWS_A_PASS + threadIdx.x / ROW_PIECES];
            codes[i] = row * stride + threadIdx.x % ROW_PIECES;
        }
        scales = tile.rows.inputs[threadIdx.x] * stride + rows.scales_offset / PIECE;
        groups = rows.columns / GROUP_COLUMNS;
    }

    MEMBER void fetch_group(StagedGroup &to, const StagedGroup &from) const {
        uint32_t offset = staged_offset(threadIdx.x / WORD_PIECES, threadIdx.x % WORD_PIECES);
        copy_async(to.codes + offset, from.codes + threadIdx.x * PIECE);
        if (threadIdx.x < sizeof to.scales / PIECE) {
            copy_async(to.scales + threadIdx.x * PIECE, from.scales + threadIdx.x * PIECE);
        }
    }

    MEMBER void fetch(Stage &stage, uint32_t index) const {
#pragma unroll
        for (uint32_t i = 0; i < 2 * STAGE_GROUPS; i++) {
            uint32_t group = min(index * STAGE_GROUPS + i / 2, groups - 1);
            fetch_group(stage.groups[i % 2][i / 2], ((const StagedGroup *)strips[i % 2])[group]);
        }
#pragma unroll
        for (uint32_t i = 0; i < STRIP_TILE_ROWS / ROWS_A_PASS; i++) {
            StagedRow &row = stage.rows[i * ROWS_A_PASS + threadIdx.x / ROW_PIECES];
            copy_async((uint4 *)row.codes + threadIdx.x % ROW_PIECES,
                       input + (codes[i] + index * ROW_PIECES));
        }
        copy_async(stage.rows[threadIdx.x].scales, input + (scales + index));
    }
};

DEVICE LaneWeights unpack(const StagedGroup &group, uint32_t scalar) {
    LaneWeights weights;
    const uint8_t *scales = group.scales + Tile::first_lane_output() * sizeof(uint16_t);
    if (scalar == SCALAR_F16) {
        widen_scales(weights.scales, scales, SCALAR_F16);
        widen_scales(weights.biases, scales + STRIP * sizeof(uint16_t), SCALAR_F16);
    } else {
        widen_scales(weights.scales, scales, SCALAR_BF16);
        widen_scales(weights.biases, scales + STRIP * sizeof(uint16_t), SCALAR_BF16);
    }
#pragma unroll
    for (uint32_t step = 0; step < LANE_STEPS; step++) {
        CodeField field = low_field(4, step);
        uint32_t word = 2 * Tile::quarter() + (uint32_t)field.word;
        uint32_t piece = Tile::first_lane_output() * CODE_WORD / PIECE;
        uint32_t words[LANE_OUTPUTS];
        load_words(words, group.codes + staged_offset(word, piece));
        load_words(words + 4, group.codes + staged_offset(word, piece + 1));
#pragma unroll
        for (uint32_t i = 0; i < LANE_OUTPUTS; i++) {
            weights.codes[i][step] = words[i] >> field.shift & field_mask(field);
        }
    }
    return weights;
}

DEVICE void add_group(Tile &tile, const Stage &stage, uint32_t group, uint32_t scalar) {
    LaneWeights weights = unpack(stage.groups[Tile::half()][group], scalar);
#pragma unroll
    for (uint32_t octet = 0; octet < OCTETS; octet++) {
        uint4 inputs = stage.rows[Tile::supplied_row(octet)].codes[group][Tile::quarter()];
        float2 scales[2] = {stage.rows[Tile::summed_row(octet, 0)].scales[group],
                            stage.rows[Tile::summed_row(octet, 1)].scales[group]};
        tile.add_block(octet, weights, inputs, scales);
    }
}

KERNEL(multiply_common_strips, StripTask, STRIP_THREADS, 2) {
    __shared__ TileRows rows;
    flush_denormals();
    await_inputs();
    release_next();
    Tile tile(task, rows);
    Fetcher fetcher(tile);
    Stage *stages = (Stage *)shared_memory();
    uint32_t scalar = task.operands[Tile::half()].scalar;
    uint32_t count = (fetcher.groups + STAGE_GROUPS - 1) / STAGE_GROUPS;
    for (uint32_t index = 0; index < STAGES - 1; index++) {
        if (index < count) {
            fetcher.fetch(stages[index], index);
        }
        commit_copies();
    }
    for (uint32_t index = 0; index < count; index++) {
        await_copies<STAGES - 2>();
        __syncthreads();
        uint32_t ahead = index + STAGES - 1;
        if (ahead < count) {
            fetcher.fetch(stages[ahead % STAGES], ahead);
        }
        commit_copies();
#pragma unroll
        for (uint32_t group = 0; group < STAGE_GROUPS; group++) {
            if (tile.warp_has_rows() && index * STAGE_GROUPS + group < fetcher.groups) {
                add_group(tile, stages[index % STAGES], group, scalar);
            }
        }
    }
    tile.write();
}
