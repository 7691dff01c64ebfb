// How the CPU keeps weights, activations and the KV cache in memory.
//
// Everything that is multiplied is stored in strips of 64 outputs, interleaved so that a vector
// lane is one output. A product then needs no sums across lanes, and one row of input or a thousand
// read the same layout. A matrix's last strip is padded with zeros.
//
//   float strip    [column][64] scalars
//   affine strip   [group] { scales[64], biases[64], codes }
//     8-bit codes  [group / 4][64] words: four columns of a row
//     4-bit codes  [group / 8][64] words: four columns in the low nibbles, the next four in the
//     high
//   a KV head      keys [head size][64 slots], then values [head size / 64][64 slots][64]
#pragma once

#include "backend/formats.h"
#include "base/checked.h"

#define STRIP ((size_t)64)

_Static_assert(STORED_ROWS_MULTIPLE % STRIP == 0, "rows are loaded in whole strips");
_Static_assert(KV_PAGE_TOKENS == STRIP, "a page's keys are one strip");

static inline size_t affine_codes_offset(WeightFormat format) {
    return 2 * STRIP * scalar_size(format.scalar);
}

static inline size_t affine_group_size(WeightFormat format) {
    return affine_codes_offset(format) + STRIP * format.group * format.bits / 8;
}

static inline size_t strip_size(const Matrix *matrix) {
    return STRIP * (stored_weight_bytes(matrix) + 2 * stored_scale_bytes(matrix));
}

static inline size_t strip_count(const Matrix *matrix) {
    return size_div_up(matrix->rows, STRIP);
}

static inline uint8_t *strip_at(const Matrix *matrix, size_t strip) {
    return (uint8_t *)matrix->data + strip * strip_size(matrix);
}

// Writes one strip of the matrix from `rows`, which must hold all of that strip's rows.
void strip_pack(const Matrix *matrix, size_t strip, const StoredRows *rows);

typedef struct {
    float scale;
    float bias;
    uint8_t codes[AFFINE_MAX_GROUP];
} AffineGroup;

// Reads group number `index` of one row of an affine strip.
void strip_read_group(WeightFormat format, const uint8_t *strip, size_t lane, size_t index,
                      AffineGroup *out);
// out: [columns]
void matrix_unpack_row(const Matrix *matrix, size_t row, float *out);

// Activations for affine weights are int8, in blocks that share a scale. A block's dot product
// with a row of codes is then an exact integer.
typedef struct {
    float scale;  // Its two last bits are clear, which makes `offset` exact.
    float offset; // -INTEGER_MAGIC * scale
    float sum;    // The sum of the codes, times the scale. It multiplies the weights' bias.
} BlockScale;

#define CHUNK_COLUMNS ((size_t)256)
#define SMALL_BLOCK ((size_t)32)
#define LARGE_BLOCK ((size_t)64)

// Quantized activations are [chunk][row], so that a pass over the rows reads memory in order.
typedef struct {
    int8_t codes[CHUNK_COLUMNS];
    BlockScale blocks[CHUNK_COLUMNS / SMALL_BLOCK];
} Chunk;

// Wide codes get small blocks, or the activations' error would swamp their own.
static inline size_t activation_block(WeightFormat format) {
    return format.bits > 4 || format.group < LARGE_BLOCK ? SMALL_BLOCK : LARGE_BLOCK;
}

static inline size_t kv_keys_size(KvFormat format) {
    return format.head_size * KV_PAGE_TOKENS * scalar_size(format.scalar);
}

// Values are padded to whole strips.
static inline size_t kv_value_width(KvFormat format) {
    return size_round_up(format.head_size, STRIP);
}

static inline size_t kv_head_size(KvFormat format) {
    size_t values = kv_value_width(format) * KV_PAGE_TOKENS * scalar_size(format.scalar);
    return kv_keys_size(format) + values;
}

// Where, in a head, a slot keeps its values from `dimension` on, which is a multiple of STRIP.
static inline size_t kv_value_offset(KvFormat format, size_t slot, size_t dimension) {
    size_t index = dimension * KV_PAGE_TOKENS + slot * STRIP;
    return kv_keys_size(format) + index * scalar_size(format.scalar);
}
