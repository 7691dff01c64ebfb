// Products of affine strips with int8 activations.
// A few rows unpack the codes in registers. Many rows share a chunk that is unpacked once.
#pragma once

#include "backend/cpu/simd/code_loaders.h"

// Up to this many rows, unpacking costs less than staging.
#define IN_PLACE_ROWS 4

// The weights that meet one block of activations.
typedef struct {
    const uint8_t *codes;
    const void *scales; // [STRIP], followed by the biases.
    ScalarType scalar;
    size_t runs;
    size_t planes;
} WeightBlock;

// A chunk of a strip, unpacked.
typedef struct {
    uint8_t codes[2 * CHUNK_COLUMNS * STRIP];
    float scales[CHUNK_COLUMNS / SMALL_BLOCK][2 * STRIP];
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

INLINE void add_run(DotTile *dots, TileShape tile, CodeLayout layout, const uint8_t *run,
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
    for (size_t step = 0; step < RUN_STEPS; step++) {
        Ints codes[STRIP_VECTORS];
        if (layout == CODES_STAGED) {
            FENCE();
        }
        UNROLL
        for (size_t v = 0; v < tile.width; v++) {
            codes[v] = load_codes(layout, run, plane, step, tile.first + v * LANES);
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
INLINE void add_scaled_dots(float *sums, const DotTile *dots, TileShape tile, WeightBlock weights,
                            const Chunk *input, size_t block) {
    UNROLL
    for (size_t v = 0; v < tile.width; v++) {
        size_t lane = tile.first + v * LANES;
        FENCE();
        Floats scales = floats_widen(weights.scalar, weights.scales, lane);
        Floats biases = floats_widen(weights.scalar, weights.scales, STRIP + lane);
        UNROLL
        for (size_t row = 0; row < tile.rows; row++) {
            const BlockScale *activations = &input[row].blocks[block];
            Floats dot =
                floats_fma(floats_from_bits(dots->at[row][v]), floats_all(activations->scale),
                           floats_all(activations->offset));
            Floats sum = floats_fma(dot, scales, floats_load(sums + row * STRIP + lane));
            sum = floats_fma(floats_all(activations->sum), biases, sum);
            floats_store(sums + row * STRIP + lane, sum);
        }
    }
}

INLINE void add_block_tile(float *sums, TileShape tile, CodeLayout layout, WeightBlock weights,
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
    size_t parts = weights.runs * weights.planes;
    size_t part = 0;
    UNROLL_TWICE
    do {
        size_t plane = !DOT_TAKES_BYTES && layout != CODES_4_BIT && weights.planes > 1 ? part : 0;
        size_t run = part - plane;
        add_run(&dots, tile, layout, weights.codes + run * run_size(layout, weights.planes), plane,
                input, (block * weights.runs + run) * RUN_COLUMNS);
    } while (++part < parts);
    add_scaled_dots(sums, &dots, tile, weights, input, block);
}

INLINE void add_block(float *sums, CodeLayout layout, WeightBlock weights, const Chunk *input,
                      size_t block, size_t rows) {
    TileShape tile = {.width = tile_width(rows, DOT_TILE_VECTORS), .rows = rows};
    for (; tile.first < STRIP; tile.first += tile.width * LANES) {
        add_block_tile(sums, tile, layout, weights, input, block);
    }
}

// Walks a stored strip a block at a time.
typedef struct {
    WeightBlock block;
    size_t codes_size; // Of a block.
    size_t scales_size;
    size_t blocks_in_group;
    size_t blocks_left; // In this group.
} StripCursor;

INLINE StripCursor cursor_start(const AffineProduct *product) {
    WeightFormat format = product->format;
    size_t columns = activation_block(format);
    return (StripCursor){
        .block = {.codes = product->strip + affine_codes_offset(format),
                  .scales = product->strip,
                  .scalar = format.scalar,
                  .runs = columns / RUN_COLUMNS,
                  .planes = code_planes(format.bits)},
        .codes_size = STRIP * columns * format.bits / 8,
        .scales_size = affine_codes_offset(format),
        .blocks_in_group = format.group / columns,
        .blocks_left = format.group / columns,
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

INLINE void add_affine_rows_in_place(const AffineProduct *product, CodeLayout layout, size_t rows) {
    StripCursor cursor = cursor_start(product);
    size_t block_columns = cursor.block.runs * RUN_COLUMNS;
    for (size_t column = 0; column < product->columns; column += block_columns) {
        if (column > 0) {
            cursor_advance(&cursor);
        }
        prefetch(cursor.block.codes, PREFETCH_DISTANCE, cursor.codes_size + cursor.scales_size);
        const Chunk *input = product->input + column / CHUNK_COLUMNS * product->chunk_stride;
        size_t block = column % CHUNK_COLUMNS / RUN_COLUMNS >> (cursor.block.runs - 1);
        add_block(product->sums, layout, cursor.block, input, block, rows);
    }
}

NOINLINE void add_affine_in_place(const AffineProduct *product) {
    if (product->format.bits == 4) {
        WITH_CONSTANT_ROWS(product->rows, IN_PLACE_ROWS, add_affine_rows_in_place, product,
                           CODES_4_BIT)
    } else {
        WITH_CONSTANT_ROWS(product->rows, IN_PLACE_ROWS, add_affine_rows_in_place, product,
                           CODES_8_BIT)
    }
}

INLINE void stage_run(uint8_t *out, CodeLayout layout, const uint8_t *run, size_t plane) {
    UNROLL
    for (size_t step = 0; step < RUN_STEPS; step++) {
        UNROLL
        for (size_t lane = 0; lane < STRIP; lane += LANES) {
            ints_store(out + step * STEP_SIZE + lane * STEP_COLUMNS,
                       load_codes(layout, run, plane, step, lane));
        }
    }
}

INLINE void stage_block(StagedChunk *stage, size_t block, CodeLayout layout, WeightBlock weights) {
    for (size_t i = 0; i < 2 * STRIP; i += LANES) {
        floats_store(stage->scales[block] + i, floats_widen(weights.scalar, weights.scales, i));
    }
    uint8_t *out = stage->codes + block * weights.runs * run_size(CODES_STAGED, weights.planes);
    for (size_t run = 0; run < weights.runs; run++) {
        for (size_t plane = 0; plane < weights.planes; plane++) {
            stage_run(out, layout, weights.codes + run * run_size(layout, weights.planes), plane);
            out += RUN_STEPS * STEP_SIZE;
        }
    }
}

// `shape` gives the runs and planes of a block.
INLINE void add_staged_rows(float *sums, const StagedChunk *stage, WeightBlock shape, size_t blocks,
                            const Chunk *input, size_t rows) {
    WeightBlock weights = {.scalar = SCALAR_F32, .runs = shape.runs, .planes = shape.planes};
    for (size_t block = 0; block < blocks; block++) {
        weights.codes = stage->codes + block * shape.runs * run_size(CODES_STAGED, shape.planes);
        weights.scales = stage->scales[block];
        add_block(sums, CODES_STAGED, weights, input, block, rows);
    }
}

NOINLINE void add_staged_tile(float *sums, const StagedChunk *stage, const WeightBlock *shape,
                              size_t blocks, const Chunk *input, size_t rows) {
    // A loop of unknown length over runs makes gcc move every sum between registers: 10% slower.
    if (shape->runs == 2) {
        WeightBlock large = {.runs = 2, .planes = 1};
        WITH_CONSTANT_ROWS(rows, DOT_TILE_ROWS, add_staged_rows, sums, stage, large, blocks, input)
    } else {
        WeightBlock small = {.runs = 1, .planes = DOT_TAKES_BYTES ? 1 : shape->planes};
        WITH_CONSTANT_ROWS(rows, DOT_TILE_ROWS, add_staged_rows, sums, stage, small, blocks, input)
    }
}

NOINLINE void add_affine_staged(const AffineProduct *product, StagedChunk *stage) {
    StripCursor cursor = cursor_start(product);
    size_t block_columns = cursor.block.runs * RUN_COLUMNS;
    size_t chunk_size = CHUNK_COLUMNS / product->format.group * affine_group_size(product->format);
    for (size_t column = 0; column < product->columns; column += CHUNK_COLUMNS) {
        size_t blocks = size_min(CHUNK_COLUMNS, product->columns - column) / block_columns;
        for (size_t block = 0; block < blocks; block++) {
            if (column + block > 0) {
                cursor_advance(&cursor);
            }
            if (product->format.bits == 4) {
                stage_block(stage, block, CODES_4_BIT, cursor.block);
            } else {
                stage_block(stage, block, CODES_8_BIT, cursor.block);
            }
        }
        size_t chunk = column / CHUNK_COLUMNS;
        Lookahead next_chunk = lookahead_after(product->strip + chunk * chunk_size, chunk_size,
                                               size_div_up(product->rows, DOT_TILE_ROWS));
        const Chunk *input = product->input + chunk * product->chunk_stride;
        for (size_t row = 0; row < product->rows;) {
            size_t rows = next_tile_rows(product->rows - row, DOT_TILE_ROWS);
            lookahead_advance(&next_chunk);
            add_staged_tile(product->sums + row * STRIP, stage, &cursor.block, blocks, input + row,
                            rows);
            row += rows;
        }
    }
}

static void multiply_affine(const AffineProduct *product, void *stage) {
    if (product->rows <= IN_PLACE_ROWS) {
        add_affine_in_place(product);
    } else {
        add_affine_staged(product, stage);
    }
}

static void pack_strip(const Matrix *matrix, size_t strip, const StoredRows *rows) {
    strip_pack(matrix, strip, rows);
}
