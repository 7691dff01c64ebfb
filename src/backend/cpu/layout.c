#include "backend/cpu/layout.h"

#define WORD 4

// Copies `count` items of each of `lanes` rows, so that item i of every row is adjacent.
static inline void interleave(uint8_t *restrict out, const uint8_t *restrict rows, size_t row_size,
                              size_t lanes, size_t count, size_t item_size) {
    // A short run of each row at a time keeps the lines being written in the first-level cache.
    const size_t run = 32;
    for (size_t start = 0; start < count; start += run) {
        size_t end = size_min(count, start + run);
        for (size_t lane = 0; lane < lanes; lane++) {
            for (size_t i = start; i < end; i++) {
                memcpy(out + (i * STRIP + lane) * item_size, rows + lane * row_size + i * item_size,
                       item_size);
            }
        }
    }
}

static void interleave_scalars(uint8_t *out, const uint8_t *rows, size_t row_size, size_t lanes,
                               size_t count, ScalarType type) {
    if (type == SCALAR_F32) {
        interleave(out, rows, row_size, lanes, count, sizeof(float));
    } else {
        interleave(out, rows, row_size, lanes, count, sizeof(uint16_t));
    }
}

// Nibbles 0 1 2 3 4 5 6 7 of each word become 0 4 1 5 2 6 3 7.
static void pair_nibbles(uint32_t words[STRIP]) {
    for (size_t lane = 0; lane < STRIP; lane++) {
        uint32_t word = words[lane];
        uint32_t swapped = (word ^ word >> 8) & 0x0000FF00;
        word ^= swapped | swapped << 8;
        swapped = (word ^ word >> 4) & 0x00F000F0;
        words[lane] = word ^ (swapped | swapped << 4);
    }
}

static void pack_affine(const Matrix *matrix, uint8_t *out, const StoredRows *rows, size_t first,
                        size_t lanes) {
    WeightFormat format = matrix->format;
    size_t scalar = scalar_size(format.scalar);
    size_t row_size = stored_weight_bytes(matrix);
    size_t scales_size = stored_scale_bytes(matrix);
    size_t words = format.group * format.bits / 8 / WORD;
    for (size_t group = 0; group < matrix->columns / format.group; group++) {
        size_t at = first * scales_size + group * scalar;
        const uint8_t *scales = (const uint8_t *)rows->scales + at;
        const uint8_t *biases = (const uint8_t *)rows->biases + at;
        interleave_scalars(out, scales, scales_size, lanes, 1, format.scalar);
        interleave_scalars(out + STRIP * scalar, biases, scales_size, lanes, 1, format.scalar);

        uint8_t *codes = out + affine_codes_offset(format);
        const uint8_t *stored = (const uint8_t *)rows->weights + first * row_size;
        interleave(codes, stored + group * words * WORD, row_size, lanes, words, WORD);
        for (size_t word = 0; format.bits == 4 && word < words; word++) {
            pair_nibbles((uint32_t *)codes + word * STRIP);
        }
        out += affine_group_size(format);
    }
}

void strip_pack(const Matrix *matrix, size_t strip, const StoredRows *rows) {
    uint8_t *out = strip_at(matrix, strip);
    size_t first = strip * STRIP - rows->first;
    size_t lanes = size_min(STRIP, rows->count - first);
    if (lanes < STRIP) {
        memset(out, 0, strip_size(matrix));
    }
    if (matrix->format.encoding == ENCODING_AFFINE) {
        pack_affine(matrix, out, rows, first, lanes);
        return;
    }
    size_t row_size = stored_weight_bytes(matrix);
    interleave_scalars(out, (const uint8_t *)rows->weights + first * row_size, row_size, lanes,
                       matrix->columns, matrix->format.scalar);
}

static inline unsigned group_code(const uint8_t *codes, size_t bits, size_t lane, size_t column) {
    size_t word = column * bits / 8 / WORD;
    uint8_t byte = codes[(word * STRIP + lane) * WORD + column % WORD];
    return bits == 8 ? byte : byte >> (column & 4) & 15;
}

void strip_read_group(WeightFormat format, const uint8_t *strip, size_t lane, size_t index,
                      AffineGroup *out) {
    const uint8_t *group = strip + index * affine_group_size(format);
    const uint8_t *codes = group + affine_codes_offset(format);
    out->scale = scalar_load(format.scalar, group, lane);
    out->bias = scalar_load(format.scalar, group, STRIP + lane);
    for (size_t i = 0; i < format.group; i++) {
        out->codes[i] = (uint8_t)group_code(codes, format.bits, lane, i);
    }
}

void matrix_unpack_row(const Matrix *matrix, size_t row, float *out) {
    WeightFormat format = matrix->format;
    const uint8_t *strip = strip_at(matrix, row / STRIP);
    if (format.encoding == ENCODING_FLOAT) {
        for (size_t column = 0; column < matrix->columns; column++) {
            out[column] = scalar_load(format.scalar, strip, column * STRIP + row % STRIP);
        }
        return;
    }
    for (size_t index = 0; index < matrix->columns / format.group; index++) {
        AffineGroup group;
        strip_read_group(format, strip, row % STRIP, index, &group);
        for (size_t i = 0; i < format.group; i++) {
            out[index * format.group + i] = group.scale * (float)group.codes[i] + group.bias;
        }
    }
}
