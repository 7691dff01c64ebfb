// Staged products for an instruction that multiplies two outputs by two rows, over two steps.
// affine_product.h includes this, after the tiles that it builds on.
#pragma once

// The first vector gets both steps of each quarter's first two outputs, and the second the rest.
INLINE void stage_two_steps(uint8_t *out, Ints first, Ints second) {
    ints_store(out, ints_zip_low(first, second));
    ints_store(out + STEP_SIZE, ints_zip_high(first, second));
}

// Rows r and r + 1 share dots[r], for the first staged vector, and dots[r + 1], for the second.
// An odd row pairs with itself.
INLINE void add_two_steps(Ints *dots, const uint8_t *staged, const Chunk *input, size_t column,
                          size_t rows) {
    UNROLL
    for (size_t half = 0; half < 2; half++) {
        Ints codes = ints_load(staged + half * STEP_SIZE);
        UNROLL
        for (size_t row = 0; row < rows; row += 2) {
            const Chunk *partner = &input[size_min(row + 1, rows - 1)];
            dots[row + half] = dot_add_row_pair(dots[row + half], codes, input[row].codes + column,
                                                partner->codes + column);
        }
    }
}

INLINE void add_paired_tile(float *sums, TileShape tile, const WeightBlock *weights,
                            const Chunk *input, size_t block) {
    Ints paired[DOT_TILE_ROWS];
    UNROLL
    for (size_t row = 0; row < DOT_TILE_ROWS; row++) {
        paired[row] = ints_all(INTEGER_MAGIC_BITS);
    }
    size_t columns = block_columns(*weights);
    for (size_t column = 0; column < columns; column += 2 * STEP_COLUMNS) {
        const uint8_t *staged = weights->codes + column * STRIP + tile.first * STEP_COLUMNS;
        add_two_steps(paired, staged, input, block * columns + column, tile.rows);
    }
    DotTile dots;
    UNROLL
    for (size_t row = 0; row < tile.rows; row += 2) {
        dots.at[row][0] = ints_unzip_even(paired[row], paired[row + 1]);
        dots.at[row + 1][0] = ints_unzip_odd(paired[row], paired[row + 1]);
    }
    add_scaled_dots(sums, &dots, tile, weights, input, block);
}

INLINE void add_staged_block(float *sums, const WeightBlock *weights, const Chunk *input,
                             size_t block, size_t rows) {
    for (TileShape tile = {.width = 1, .rows = rows}; tile.first < STRIP; tile.first += LANES) {
        add_paired_tile(sums, tile, weights, input, block);
    }
}
