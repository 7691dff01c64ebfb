#include "backend/cpu/packing.h"

size_t strip_parts(const Matrix *matrix, size_t strip, const StoredRows *rows,
                   StripPart parts[STRIP_MAX_PARTS]) {
    WeightFormat format = matrix->format;
    uint8_t *out = strip_at(matrix, strip);
    size_t first = strip * STRIP - rows->first;
    size_t row_size = stored_weight_bytes(matrix);
    const uint8_t *weights = (const uint8_t *)rows->weights + first * row_size;
    if (format.encoding == ENCODING_FLOAT) {
        parts[0] = (StripPart){weights, row_size,        scalar_size(format.scalar),
                               out,     matrix->columns, strip_size(matrix)};
        return 1;
    }
    size_t item_size = format.encoding == ENCODING_MXFP8 ? 1 : CODE_WORD;
    parts[0] = (StripPart){.rows = weights,
                           .row_size = row_size,
                           .item_size = item_size,
                           .out = out + group_codes_offset(format),
                           .group_items = format.group * format.bits / 8 / item_size,
                           .group_size = strip_group_size(format)};
    const uint8_t *tensors[] = {rows->scales, rows->biases};
    size_t count = format.encoding == ENCODING_AFFINE ? 2 : 1;
    for (size_t i = 0; i < count; i++) {
        parts[1 + i] = (StripPart){.rows = tensors[i] + first * stored_scale_bytes(matrix),
                                   .row_size = stored_scale_bytes(matrix),
                                   .item_size = format_scale_size(format),
                                   .out = out + i * STRIP * format_scale_size(format),
                                   .group_items = 1,
                                   .group_size = strip_group_size(format)};
    }
    return 1 + count;
}

static inline void interleave(StripPart part, size_t lanes, size_t first, size_t item_size) {
    for (size_t i = first; i < part.row_size / item_size; i++) {
        uint8_t *out = part.out + i / part.group_items * part.group_size +
                       i % part.group_items * STRIP * item_size;
        for (size_t lane = 0; lane < lanes; lane++) {
            memcpy(out + lane * item_size, part.rows + lane * part.row_size + i * item_size,
                   item_size);
        }
    }
}

void strip_part_interleave(const StripPart *part, size_t lanes, size_t first) {
    // With a constant size, each copy is one move.
    if (part->item_size == 4) {
        interleave(*part, lanes, first, 4);
    } else if (part->item_size == 2) {
        interleave(*part, lanes, first, 2);
    } else {
        interleave(*part, lanes, first, 1);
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

// For codes of up to 6 bits. run: [bits][STRIP]
static void split_fields(uint32_t *run, size_t bits) {
    uint32_t stream[8][STRIP] = {0};
    memcpy(stream, run, bits * sizeof *stream);
    memset(run, 0, bits * sizeof *stream);
    for (size_t column = 0; column < RUN_COLUMNS; column++) {
        size_t word = column * bits / 32;
        unsigned byte_shift = column % STEP_COLUMNS * 8;
        CodeField low = low_field(bits, column / STEP_COLUMNS);
        CodeField high = high_field(bits, column / STEP_COLUMNS);
        for (size_t lane = 0; lane < STRIP; lane++) {
            uint64_t pair = stream[word][lane] | (uint64_t)stream[word + 1][lane] << 32;
            uint32_t code = (uint32_t)(pair >> column * bits % 32) & ((1U << bits) - 1);
            run[low.word * STRIP + lane] |= (code & field_mask(low)) << (byte_shift + low.shift);
            if (high.bits) {
                run[high.word * STRIP + lane] |= code >> low.bits << (byte_shift + high.shift);
            }
        }
    }
}

static void arrange_codes(const StripPart *codes, size_t groups, size_t bits) {
    for (size_t group = 0; group < groups; group++) {
        uint32_t *words = (uint32_t *)(codes->out + group * codes->group_size);
        for (size_t word = 0; word < codes->group_items; word += bits == 4 ? 1 : bits) {
            if (bits == 4) {
                pair_nibbles(words + word * STRIP);
            } else {
                split_fields(words + word * STRIP, bits);
            }
        }
    }
}

void strip_pack(const Matrix *matrix, size_t strip, const StoredRows *rows) {
    size_t lanes = size_min(STRIP, rows->first + rows->count - strip * STRIP);
    if (lanes < STRIP) {
        memset(strip_at(matrix, strip), 0, strip_size(matrix));
    }
    StripPart parts[STRIP_MAX_PARTS];
    size_t count = strip_parts(matrix, strip, rows, parts);
    for (size_t i = 0; i < count; i++) {
        strip_part_interleave(&parts[i], lanes, 0);
    }
    WeightFormat format = matrix->format;
    if (format.encoding != ENCODING_FLOAT && format.bits < 8) {
        arrange_codes(&parts[0], matrix->columns / format.group, format.bits);
    }
}
