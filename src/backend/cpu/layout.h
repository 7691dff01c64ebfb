// How the CPU keeps weights, activations and the KV cache in memory.
//
// Everything that is multiplied is stored in strips of 64 outputs, interleaved so that a vector
// lane is one output. A product then needs no sums across lanes, and one row of input or a thousand
// read the same layout. A matrix's last strip is padded with zeros.
//
//   float strip      [column][64] scalars
//   quantized strip  [group] { scales[64], biases[64] if affine, codes }
//     mxfp8 codes    [column][64] bytes
//     other codes    [word][64] words, each holding codes of one row: see CodeField
//   a KV head        keys [head size][64 slots], then values [head size / 64][64 slots][64]
#pragma once

#include "backend/formats.h"
#include "base/checked.h"

#define STRIP ((size_t)64)

_Static_assert(STORED_ROWS_MULTIPLE % STRIP == 0, "rows are loaded in whole strips");
_Static_assert(KV_PAGE_TOKENS == STRIP, "a page's keys are one strip");

static inline size_t group_codes_offset(WeightFormat format) {
    return (format.encoding == ENCODING_AFFINE ? 2 : 1) * STRIP * format_scale_size(format);
}

static inline size_t strip_group_size(WeightFormat format) {
    return group_codes_offset(format) + STRIP * format.group * format.bits / 8;
}

// Integer products take a row's codes in steps of four columns, a byte each. Eight steps are a run,
// whose codes fill as many words as a code has bits.
#define STEP_COLUMNS ((size_t)4)
#define RUN_STEPS ((size_t)8)
#define RUN_COLUMNS (RUN_STEPS * STEP_COLUMNS)
#define CODE_WORD sizeof(uint32_t)
#define EACH_BYTE 0x01010101U

// A code is kept as a low field of 2, 4 or 8 bits, and a high field of any bits left over, so that
// no field straddles a byte. Byte i of a word serves column i of each of its steps, and a shift and
// a mask give a step's field. A run has its words of low fields first.
typedef struct {
    size_t word; // Of the run.
    unsigned shift;
    unsigned bits;
} CodeField;

static inline CodeField low_field(size_t bits, size_t step) {
    unsigned width = bits == 8 ? 8 : bits >= 4 ? 4 : 2;
    return (CodeField){step * width / 8, step * width % 8, width};
}

static inline CodeField high_field(size_t bits, size_t step) {
    unsigned low = low_field(bits, step).bits;
    unsigned width = (unsigned)bits - low;
    return (CodeField){low + step * width / 8, step * width % 8, width};
}

static inline uint32_t field_mask(CodeField field) {
    return ((1U << field.bits) - 1) * EACH_BYTE;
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

// Twice an E2M1 element is an integer, and with this added it is an unsigned code. The 4-bit float
// modes are thereby affine, with a scale half of the stored one and a bias that undoes the
// addition.
#define E2M1_ZERO_CODE 12
#define E2M1_SCALE_FACTOR 0.5F
#define E2M1_BIAS_FACTOR (-E2M1_SCALE_FACTOR * E2M1_ZERO_CODE)

static const uint8_t E2M1_CODES[16] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};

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

// Activations for affine weights are int8, in blocks that share a scale. A block's dot product
// with a row of codes is then an exact integer.
typedef struct {
    float scale;  // Its two last bits are clear, which makes `offset` exact.
    float offset; // -INTEGER_MAGIC * scale
    float sum;    // The sum of the codes, times the scale. It multiplies the weights' bias.
} BlockScale;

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
