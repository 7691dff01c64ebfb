// Products of strips of integer codes with int8 activations.
// A few rows unpack the codes in registers. Many rows share a chunk that is unpacked once.
#pragma once

#include "backend/cpu/simd/code_loaders.h"

// The most rows that share codes unpacked in registers.
#define IN_PLACE_ROWS 4
// Up to this many rows, unpacking again for each pass costs less than staging.
#define COMMON_UNSTAGED_ROWS (DOT_TAKES_BYTES ? 8 : 4)
#define OTHER_UNSTAGED_ROWS (DOT_TAKES_BYTES ? 4 : 2)

// A chunk of a strip, unpacked.
typedef struct {
    uint8_t codes[2 * CHUNK_COLUMNS * STRIP];
    float scales[CHUNK_COLUMNS / TINY_BLOCK][2 * STRIP];
} StagedChunk;

_Static_assert(sizeof(StagedChunk) <= STAGE_SIZE, "a chunk fits the stage");

// `width` vectors from lane `first` on, for `rows` rows. Both counts are constants.
typedef struct {
    size_t first;
    size_t width;
    size_t rows;
} TileShape;

typedef struct {
    Ints at[DOT_TILE_ROWS][STRIP_VECTORS];
} DotTile;

INLINE Ints load_inputs(const int8_t *codes) {
    int32_t four;
    memcpy(&four, codes, sizeof four);
    return ints_all(four);
}

INLINE void add_run(DotTile *dots, TileShape tile, const WeightBlock *weights, size_t run,
                    size_t plane, const Chunk *input, size_t column) {
    DotTile sums;
    UNROLL
    for (size_t row = 0; row < tile.rows; row++) {
        UNROLL
        for (size_t v = 0; v < tile.width; v++) {
            sums.at[row][v] = dot_begin(dots->at[row][v]);
        }
    }
    UNROLL
    for (size_t step = 0; step < weights->steps; step++) {
        Ints codes[STRIP_VECTORS];
        if (weights->staged || weights->planes > 1) {
            FENCE();
        }
        UNROLL
        for (size_t v = 0; v < tile.width; v++) {
            codes[v] = load_codes(weights, run, plane, step, tile.first + v * LANES);
        }
        UNROLL
        for (size_t row = 0; row < tile.rows; row++) {
            Ints inputs = load_inputs(input[row].codes + column + step * STEP_COLUMNS);
            UNROLL
            for (size_t v = 0; v < tile.width; v++) {
                sums.at[row][v] = dot_add(sums.at[row][v], codes[v], inputs);
            }
        }
    }
    UNROLL
    for (size_t row = 0; row < tile.rows; row++) {
        UNROLL
        for (size_t v = 0; v < tile.width; v++) {
            dots->at[row][v] = dot_end(dots->at[row][v], sums.at[row][v], plane ? 16 : 1);
        }
    }
}

// The dots started at INTEGER_MAGIC's bits, so as floats they are INTEGER_MAGIC + dot. One fused
// step then gives dot * scale, rounded once, with no conversion.
INLINE void add_scaled_dots(float *sums, const DotTile *dots, TileShape tile,
                            const WeightBlock *weights, const Chunk *input, size_t block) {
    UNROLL
    for (size_t v = 0; v < tile.width; v++) {
        size_t lane = tile.first + v * LANES;
        FENCE();
        LaneScales group = load_scales(weights, lane);
        UNROLL
        for (size_t row = 0; row < tile.rows; row++) {
            const BlockScale *activations = &input[row].blocks[block];
            Floats dot =
                floats_fma(floats_from_bits(dots->at[row][v]), floats_all(activations->scale),
                           floats_all(activations->offset));
            Floats sum = floats_fma(dot, group.scales, floats_load(sums + row * STRIP + lane));
            sum = floats_fma(floats_all(activations->sum), group.biases, sum);
            floats_store(sums + row * STRIP + lane, sum);
        }
    }
}

INLINE void add_block_tile(float *sums, TileShape tile, const WeightBlock *weights,
                           const Chunk *input, size_t block) {
    DotTile dots;
    UNROLL
    for (size_t row = 0; row < tile.rows; row++) {
        UNROLL
        for (size_t v = 0; v < tile.width; v++) {
            dots.at[row][v] = ints_all(INTEGER_MAGIC_BITS);
        }
    }
    // A block is two runs, or one run in one plane or two, so this loop is one or two long.
    size_t parts = weights->runs * weights->planes;
    size_t part = 0;
    UNROLL_TWICE
    do {
        size_t plane = weights->planes > 1 ? part : 0;
        size_t run = part - plane;
        add_run(&dots, tile, weights, run, plane, input,
                (block * weights->runs + run) * weights->steps * STEP_COLUMNS);
    } while (++part < parts);
    add_scaled_dots(sums, &dots, tile, weights, input, block);
}

INLINE void add_block(float *sums, const WeightBlock *weights, const Chunk *input, size_t block,
                      size_t rows) {
    TileShape tile = {.width = tile_width(rows, DOT_TILE_VECTORS), .rows = rows};
    for (; tile.first < STRIP; tile.first += tile.width * LANES) {
        add_block_tile(sums, tile, weights, input, block);
    }
}

#ifdef DOT_TAKES_ROW_PAIRS
#include "backend/cpu/simd/row_pairs.h"
#else

INLINE void stage_two_steps(uint8_t *out, Ints first, Ints second) {
    ints_store(out, first);
    ints_store(out + STEP_SIZE, second);
}

INLINE void add_staged_block(float *sums, const WeightBlock *weights, const Chunk *input,
                             size_t block, size_t rows) {
    add_block(sums, weights, input, block, rows);
}

#endif

// Walks a stored strip a block at a time.
typedef struct {
    WeightBlock block;
    size_t codes_size; // Of a block.
    size_t scales_size;
    size_t blocks_in_group;
    size_t blocks_left; // In this group.
} StripCursor;

INLINE StripCursor cursor_start(const uint8_t *group, WeightFormat format) {
    WeightBlock block = stored_block(format);
    block.codes = group + group_codes_offset(format);
    block.scales = group;
    return (StripCursor){
        .block = block,
        .codes_size = STRIP * block_columns(block) * format.bits / 8,
        .scales_size = group_codes_offset(format),
        .blocks_in_group = format.group / block_columns(block),
        .blocks_left = format.group / block_columns(block),
    };
}

// Not to be called on a strip's last block.
INLINE void cursor_advance(StripCursor *cursor) {
    cursor->block.codes += cursor->codes_size;
    if (--cursor->blocks_left == 0) {
        cursor->block.scales = cursor->block.codes;
        cursor->block.codes += cursor->scales_size;
        cursor->blocks_left = cursor->blocks_in_group;
    }
}

INLINE void add_rows_in_place(const AffineProduct *product, WeightFormat format, size_t rows) {
    StripCursor cursor = cursor_start(product->strip, format);
    size_t width = block_columns(cursor.block);
    for (size_t column = 0; column < product->columns; column += width) {
        if (column > 0) {
            cursor_advance(&cursor);
        }
        prefetch(cursor.block.codes, PREFETCH_DISTANCE, cursor.codes_size + cursor.scales_size);
        const Chunk *input = product->input + column / CHUNK_COLUMNS * product->chunk_stride;
        size_t block = column % CHUNK_COLUMNS >> __builtin_ctzl(width);
        add_block(product->sums, &cursor.block, input, block, rows);
    }
}

INLINE void add_row_in_place(const AffineProduct *product, WeightFormat format) {
    add_rows_in_place(product, format, 1);
}

NOINLINE void add_one_in_place(const AffineProduct *product){
    WITH_CONSTANT_FORMAT(product->format, add_row_in_place, product)}

INLINE void add_few_in_place(const AffineProduct *product, WeightFormat format) {
    if (product->rows == 2) {
        add_rows_in_place(product, format, 2);
    } else if (product->rows == 3) {
        add_rows_in_place(product, format, 3);
    } else {
        add_rows_in_place(product, format, IN_PLACE_ROWS);
    }
}

NOINLINE void add_nibbles_in_place(const AffineProduct *product) {
    add_few_in_place(product, with_bits(product->format, 4));
}

NOINLINE void add_bytes_in_place(const AffineProduct *product) {
    add_few_in_place(product, with_bits(product->format, 8));
}

// A whole run's worth of steps, unless the block is shorter.
INLINE void stage_run(uint8_t *out, const WeightBlock *weights, size_t run, size_t lane) {
    size_t parts = weights->steps < RUN_STEPS ? weights->runs : weights->planes;
    UNROLL
    for (size_t i = 0; i < parts * weights->steps; i += 2) {
        size_t part = i / weights->steps;
        size_t plane = weights->planes > 1 ? part : 0;
        size_t step = i % weights->steps;
        stage_two_steps(out + i * STEP_SIZE + lane * STEP_COLUMNS,
                        load_codes(weights, run + part - plane, plane, step, lane),
                        load_codes(weights, run + part - plane, plane, step + 1, lane));
    }
}

INLINE void stage_blocks(StagedChunk *stage, const uint8_t *chunk, size_t blocks,
                         WeightFormat format) {
    StripCursor cursor = cursor_start(chunk, format);
    const WeightBlock *weights = &cursor.block;
    size_t columns = block_columns(*weights);
    for (size_t block = 0; block < blocks; block++) {
        if (block > 0) {
            cursor_advance(&cursor);
        }
        for (size_t lane = 0; lane < STRIP; lane += LANES) {
            LaneScales group = load_scales(weights, lane);
            floats_store(stage->scales[block] + lane, group.scales);
            floats_store(stage->scales[block] + STRIP + lane, group.biases);
            uint8_t *out = stage->codes + block * columns * weights->planes * STRIP;
            for (size_t run = 0; run * RUN_COLUMNS < columns; run++) {
                stage_run(out + run * RUN_STEPS * STEP_SIZE, weights, run, lane);
            }
        }
    }
}

NOINLINE void stage_chunk(StagedChunk *stage, const uint8_t *chunk, size_t blocks,
                          const WeightFormat *format){
    WITH_CONSTANT_FORMAT(*format, stage_blocks, stage, chunk, blocks)}

INLINE void add_staged_rows(float *sums, const StagedChunk *stage, WeightBlock weights,
                            size_t blocks, const Chunk *input, size_t rows) {
    for (size_t block = 0; block < blocks; block++) {
        weights.codes = stage->codes + block * block_columns(weights) * weights.planes * STRIP;
        weights.scales = stage->scales[block];
        add_staged_block(sums, &weights, input, block, rows);
    }
}

NOINLINE void add_staged_tile(float *sums, const StagedChunk *stage, const WeightBlock *shape,
                              size_t blocks, const Chunk *input, size_t rows) {
    // A loop of unknown length over runs makes gcc move every sum between registers: 10% slower.
    if (shape->runs == 2) {
        WeightBlock large = staged_block(RUN_STEPS, 2, 1);
        WITH_CONSTANT_ROWS(rows, DOT_TILE_ROWS, add_staged_rows, sums, stage, large, blocks, input)
    } else {
        WeightBlock small = staged_block(RUN_STEPS, 1, DOT_TAKES_BYTES ? 1 : shape->planes);
        WITH_CONSTANT_ROWS(rows, DOT_TILE_ROWS, add_staged_rows, sums, stage, small, blocks, input)
    }
}

NOINLINE void add_short_runs_tile(float *sums, const StagedChunk *stage, const WeightBlock *shape,
                                  size_t blocks, const Chunk *input, size_t rows) {
    WeightBlock runs = staged_block(SHORT_RUN_STEPS, DOT_TAKES_BYTES ? 1 : shape->runs, 1);
    WITH_CONSTANT_ROWS(rows, DOT_TILE_ROWS, add_staged_rows, sums, stage, runs, blocks, input)
}

NOINLINE void add_affine_staged(const AffineProduct *product, StagedChunk *stage) {
    WeightBlock shape = stored_block(product->format);
    size_t chunk_size = CHUNK_COLUMNS / product->format.group * strip_group_size(product->format);
    for (size_t column = 0; column < product->columns; column += CHUNK_COLUMNS) {
        size_t blocks = size_min(CHUNK_COLUMNS, product->columns - column) / block_columns(shape);
        size_t chunk = column / CHUNK_COLUMNS;
        const uint8_t *stored = product->strip + chunk * chunk_size;
        stage_chunk(stage, stored, blocks, &product->format);
        Lookahead next_chunk =
            lookahead_after(stored, chunk_size, size_div_up(product->rows, DOT_TILE_ROWS));
        const Chunk *input = product->input + chunk * product->chunk_stride;
        for (size_t row = 0; row < product->rows;) {
            size_t rows = next_tile_rows(product->rows - row, DOT_TILE_ROWS);
            float *sums = product->sums + row * STRIP;
            lookahead_advance(&next_chunk);
            if (shape.steps == RUN_STEPS) {
                add_staged_tile(sums, stage, &shape, blocks, input + row, rows);
            } else {
                add_short_runs_tile(sums, stage, &shape, blocks, input + row, rows);
            }
            row += rows;
        }
    }
}

INLINE void add_passes_in_place(const AffineProduct *product, size_t most_rows) {
    AffineProduct pass = *product;
    for (size_t row = 0; row < product->rows; row += pass.rows) {
        pass.rows = next_tile_rows(product->rows - row, most_rows);
        pass.input = product->input + row;
        pass.sums = product->sums + row * STRIP;
        if (pass.rows == 1) {
            add_one_in_place(&pass);
        } else if (product->format.bits == 4) {
            add_nibbles_in_place(&pass);
        } else {
            add_bytes_in_place(&pass);
        }
    }
}

static void multiply_affine(const AffineProduct *product, void *stage) {
    // Only the two common formats get code for each number of rows, which is slow to compile.
    WeightFormat format = product->format;
    bool common = format.encoding == ENCODING_AFFINE && (format.bits == 4 || format.bits == 8);
    if (product->rows > (common ? COMMON_UNSTAGED_ROWS : OTHER_UNSTAGED_ROWS)) {
        add_affine_staged(product, stage);
        return;
    }
    size_t most_rows = common ? IN_PLACE_ROWS : 1;
    if (product->rows <= most_rows) {
        add_passes_in_place(product, most_rows);
        return;
    }
    // Several passes take turns a chunk at a time, so that memory is not idle during the later
    // ones.
    size_t chunk_size = CHUNK_COLUMNS / format.group * strip_group_size(format);
    AffineProduct chunk = *product;
    for (size_t column = 0; column < product->columns; column += CHUNK_COLUMNS) {
        chunk.strip = product->strip + column / CHUNK_COLUMNS * chunk_size;
        chunk.input = product->input + column / CHUNK_COLUMNS * product->chunk_stride;
        chunk.columns = size_min(CHUNK_COLUMNS, product->columns - column);
        add_passes_in_place(&chunk, most_rows);
    }
}
