// How the CPU keeps weights and activations in memory.
//
// Everything that is multiplied is stored in strips of 64 outputs, interleaved so that a vector
// lane is one output. A product then needs no sums across lanes, and one row of input or a thousand
// read the same layout. A matrix's last strip is padded with zeros.
//
//   float strip      [column][64] scalars
//   quantized strip  [group] { scales[64], biases[64] if affine, codes }
//     mxfp8 codes    [column][64] bytes
//     other codes    [word][64] words, each holding codes of one row: see CodeField
#pragma once

#include "backend/cpu/codes.h"
#include "backend/cpu/exact_steps.h"
#include "backend/formats.h"
#include "base/checked.h"

_Static_assert(STORED_ROWS_MULTIPLE % STRIP == 0, "rows are loaded in whole strips");

static inline size_t group_codes_offset(WeightFormat format) {
    return (format.encoding == ENCODING_AFFINE ? 2 : 1) * STRIP * format_scale_size(format);
}

static inline size_t strip_group_size(WeightFormat format) {
    return group_codes_offset(format) + STRIP * format.group * format.bits / 8;
}

static inline size_t strip_size(const Matrix *matrix) {
    return STRIP *
           (stored_weight_bytes(matrix) + stored_scale_bytes(matrix) + stored_bias_bytes(matrix));
}

static inline size_t strip_count(const Matrix *matrix) {
    return size_div_up(matrix->rows, STRIP);
}

static inline uint8_t *strip_at(const Matrix *matrix, size_t strip) {
    return (uint8_t *)matrix->data + strip * strip_size(matrix);
}

typedef struct {
    float scale;
    float bias;
    uint8_t codes[AFFINE_MAX_GROUP];
} AffineGroup;

// Reads group number `index` of one row of a strip whose products are in integers.
void strip_read_group(WeightFormat format, const uint8_t *strip, size_t lane, size_t index,
                      AffineGroup *out);
float strip_read_mxfp8(const uint8_t *strip, size_t lane, size_t column);
// out: [columns]
void matrix_unpack_row(const Matrix *matrix, size_t row, float *out);

#define CHUNK_COLUMNS ((size_t)256)
#define TINY_BLOCK ((size_t)16)
#define SMALL_BLOCK ((size_t)32)
#define LARGE_BLOCK ((size_t)64)

// Quantized activations are [chunk][row], so that a pass over the rows reads memory in order.
typedef struct {
    int8_t codes[CHUNK_COLUMNS];
    BlockScale blocks[CHUNK_COLUMNS / TINY_BLOCK];
} Chunk;

// Wide codes get small blocks, or the activations' error would swamp their own.
static inline size_t activation_block(WeightFormat format) {
    return size_min(format.group, format.bits > 4 ? SMALL_BLOCK : LARGE_BLOCK);
}
