// Where a record keeps each weight, and its exact value.
#pragma once

#include "backend/cuda/kernels/arithmetic.cuh"
#include "backend/cuda/kernels/records.h"

// A code is kept as a low field of 2 bits or a larger power of two, and a high field of any bits
// left over. A pair's fields are at the same place in the two halves of a word.
struct Field {
    uint32_t word;
    uint32_t shift;
    uint32_t bits;
};

DEVICE constexpr Field low_field(uint32_t bits, uint32_t pair) {
    uint32_t width = bits >= 8 ? bits : bits >= 4 ? 4 : 2;
    return {pair * width / 16, pair * width % 16, width};
}

DEVICE constexpr Field high_field(uint32_t bits, uint32_t pair) {
    uint32_t low = low_field(bits, pair).bits;
    return {low + pair * (bits - low) / 16, pair * (bits - low) % 16, bits - low};
}

DEVICE constexpr uint32_t word_offset(uint32_t bits, uint32_t lane, uint32_t word) {
    return 4 * (bits % 4 == 0 ? (word / 4 * WARP_LANES + lane) * 4 + word % 4
                              : word * WARP_LANES + lane);
}

// Within a record. The second of a pair is one column on.
DEVICE uint32_t pair_row(uint32_t lane, uint32_t pair) {
    return lane / 4 + pair % 2 * 8;
}

DEVICE uint32_t pair_column(uint32_t lane, uint32_t pair) {
    return pair / 2 * 8 + lane % 4 * 2;
}

// `row` is below 8.
DEVICE uint32_t entry_offset(RecordFormat format, uint32_t part, uint32_t row) {
    return 4 * WARP_LANES * format.bits + (part * 8 + row) * format.entry_size;
}

DEVICE uint32_t blocks_of(uint32_t columns) {
    return (columns + BLOCK_COLUMNS - 1) / BLOCK_COLUMNS;
}

// The sign and the other bits of small floats, moved into a pair of BF16, make numbers that are too
// small by the difference of the exponents' biases, subnormals included.
#define E2M1_OVER_BF16 0x1p126F
#define E4M3_OVER_BF16 0x1p120F

DEVICE uint32_t e2m1_as_bf16(uint32_t codes) {
    return (codes & 0x00070007U) << 6 | (codes & 0x00080008U) << 12;
}

DEVICE uint32_t e4m3_as_bf16(uint32_t codes) {
    return (codes & 0x007F007FU) << 4 | (codes & 0x00800080U) << 8;
}

// Number `index` of an entry.
DEVICE float entry_value(RecordFormat format, const uint8_t *entry, uint32_t index) {
    switch (format.scales) {
    case SCALES_BF16:
        return first_bf16(((const uint16_t *)entry)[index]);
    case SCALES_F16:
        return widen_f16(((const uint16_t *)entry)[index]);
    case SCALES_F32:
        return ((const float *)entry)[index];
    case SCALES_E8M0:
        return __uint_as_float(entry[index] ? (uint32_t)entry[index] << 23 : 1U << 22);
    default:
        return first_bf16(e4m3_as_bf16(entry[index])) * E4M3_OVER_BF16;
    }
}

DEVICE uint32_t read_field(const uint8_t *record, uint32_t bits, uint32_t lane, Field field,
                           uint32_t half) {
    uint32_t word = *(const uint32_t *)(record + word_offset(bits, lane, field.word));
    return word >> (field.shift + 16 * half) & ((1U << field.bits) - 1);
}

DEVICE uint32_t code_at(const uint8_t *record, uint32_t bits, uint32_t row, uint32_t column) {
    uint32_t lane = row % 8 * 4 + column % 8 / 2;
    uint32_t pair = column / 8 * 2 + row / 8;
    if (bits == 32) {
        return *(const uint32_t *)(record + word_offset(bits, lane, 2 * pair + column % 2));
    }
    Field low = low_field(bits, pair);
    Field high = high_field(bits, pair);
    uint32_t code = read_field(record, bits, lane, low, column % 2);
    return high.bits ? code | read_field(record, bits, lane, high, column % 2) << low.bits : code;
}

// `tile` is the first record of the row's tile.
DEVICE float exact_weight(RecordFormat format, const uint8_t *tile, uint32_t row, uint32_t column) {
    const uint8_t *record = tile + (size_t)(column / BLOCK_COLUMNS) * format.size;
    row %= TILE_ROWS;
    column %= BLOCK_COLUMNS;
    uint32_t code = code_at(record, format.bits, row, column);
    if (format.scales == SCALES_NONE) {
        return format.codes == CODES_F32    ? __uint_as_float(code)
               : format.codes == CODES_BF16 ? first_bf16(code)
                                            : widen_f16((uint16_t)code);
    }
    const uint8_t *entry =
        record + entry_offset(format, column * format.parts / BLOCK_COLUMNS, row % 8);
    float scale = entry_value(format, entry, row / 8);
    if (format.codes == CODES_INTEGER) {
        return fmaf(scale, (float)code, entry_value(format, entry, 2 + row / 8));
    }
    return scale * (format.codes == CODES_E2M1 ? first_bf16(e2m1_as_bf16(code)) * E2M1_OVER_BF16
                                               : first_bf16(e4m3_as_bf16(code)) * E4M3_OVER_BF16);
}
