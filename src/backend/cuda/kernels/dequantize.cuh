// Turns a record in shared memory into a lane's 16 pairs of BF16 weights.
//
// An integer code, taken as the bits of a BF16, is the subnormal code * 2^-133, and a fused
// multiply-add handles those at full speed. So a pair of weights costs a mask and one instruction,
// and is rounded once. No scale could make up for all of 2^-133: weights come out 2^32 times too
// small, and a product multiplies its sums by that.
#pragma once

#include "backend/cuda/kernels/records.cuh"

#define WEIGHT_SHRINK 0x1p-32F
#define INTEGER_SCALE_FACTOR 0x1p101F

DEVICE float sum_factor(RecordFormat format) {
    return format.scales == SCALES_NONE ? 1.0F : 1.0F / WEIGHT_SHRINK;
}

// The BF16 of 2^exponent.
DEVICE constexpr uint32_t bf16_power(int exponent) {
    return (uint32_t)(127 + exponent) << 7;
}

// Of rows g and g + 8, with the factors above, each as a pair.
struct PairScaling {
    uint32_t scale[2];
    uint32_t bias[2];
};

// The codes of row g + 8 may be `odd_shift` bits too high.
DEVICE PairScaling read_bf16_scaling(const uint8_t *entries, int odd_shift) {
    const uint32_t minus_zeros = 0x80008000U;
    uint2 entry = ((const uint2 *)entries)[lane_index() / 4];
    uint32_t scales =
        fma_bf16_pairs(entry.x, bf16_power(101) | bf16_power(101 - odd_shift) << 16, minus_zeros);
    uint32_t biases = fma_bf16_pairs(entry.y, bf16_power(-32) | bf16_power(-32) << 16, minus_zeros);
    return {{__byte_perm(scales, 0, 0x1010), __byte_perm(scales, 0, 0x3232)},
            {__byte_perm(biases, 0, 0x1010), __byte_perm(biases, 0, 0x3232)}};
}

// The codes of odd pairs stay in the high half of their byte, which saves their shifts.
DEVICE void dequantize_common(uint32_t pairs[RECORD_PAIRS], const uint8_t *record) {
    uint4 codes = ((const uint4 *)record)[lane_index()];
    PairScaling scaling = read_bf16_scaling(record + sizeof codes * WARP_LANES, 4);
    uint32_t words[RECORD_STEPS] = {codes.x, codes.y, codes.z, codes.w};
#pragma unroll
    for (uint32_t pair = 0; pair < RECORD_PAIRS; pair++) {
        uint32_t word = words[pair / 4] >> (pair % 4 / 2 * 8);
        uint32_t mask = pair % 2 ? 0x00F000F0U : 0x000F000FU;
        pairs[pair] = fma_bf16_pairs(word & mask, scaling.scale[pair % 2], scaling.bias[pair % 2]);
    }
}

DEVICE uint32_t field_pair(const uint32_t *words, Field field) {
    return words[field.word] >> field.shift & ((1U << field.bits) - 1) * 0x00010001U;
}

template <uint32_t BITS>
DEVICE void read_codes(uint32_t pairs[RECORD_PAIRS], const uint8_t *record) {
    uint32_t words[BITS];
#pragma unroll
    for (uint32_t word = 0; word < BITS; word += BITS % 4 == 0 ? 4 : 1) {
        const uint8_t *start = record + word_offset(BITS, lane_index(), word);
        if constexpr (BITS % 4 == 0) {
            uint4 four = *(const uint4 *)start;
            words[word] = four.x;
            words[word + 1] = four.y;
            words[word + 2] = four.z;
            words[word + 3] = four.w;
        } else {
            words[word] = *(const uint32_t *)start;
        }
    }
#pragma unroll
    for (uint32_t pair = 0; pair < RECORD_PAIRS; pair++) {
        pairs[pair] = field_pair(words, low_field(BITS, pair));
        if constexpr (high_field(BITS, 0).bits > 0) {
            pairs[pair] |= field_pair(words, high_field(BITS, pair)) << low_field(BITS, 0).bits;
        }
    }
}

DEVICE void read_any_codes(uint32_t pairs[RECORD_PAIRS], const uint8_t *record, uint32_t bits) {
    switch (bits) {
    case 2:
        return read_codes<2>(pairs, record);
    case 3:
        return read_codes<3>(pairs, record);
    case 4:
        return read_codes<4>(pairs, record);
    case 5:
        return read_codes<5>(pairs, record);
    case 6:
        return read_codes<6>(pairs, record);
    case 8:
        return read_codes<8>(pairs, record);
    default:
        return read_codes<16>(pairs, record);
    }
}

// The same as floats.
struct Scaling {
    float scale[2];
    float bias[2];
};

DEVICE Scaling read_scaling(RecordFormat format, const uint8_t *record, uint32_t part) {
    const uint8_t *entry = record + entry_offset(format, part, lane_index() / 4);
    bool affine = format.codes == CODES_INTEGER;
    float factor = affine                       ? INTEGER_SCALE_FACTOR
                   : format.codes == CODES_E2M1 ? E2M1_OVER_BF16 * WEIGHT_SHRINK
                                                : E4M3_OVER_BF16 * WEIGHT_SHRINK;
    Scaling scaling;
#pragma unroll
    for (uint32_t i = 0; i < 2; i++) {
        scaling.scale[i] = entry_value(format, entry, i) * factor;
        scaling.bias[i] = affine ? entry_value(format, entry, 2 + i) * WEIGHT_SHRINK : 0.0F;
    }
    return scaling;
}

// Scales that BF16 cannot hold are applied in F32.
DEVICE void scale_step(uint32_t pairs[4], RecordFormat format, const Scaling &scaling) {
    if (format.scales == SCALES_F16 || format.scales == SCALES_F32) {
#pragma unroll
        for (uint32_t i = 0; i < 4; i++) {
            pairs[i] =
                pack_bf16(fmaf(first_bf16(pairs[i]), scaling.scale[i % 2], scaling.bias[i % 2]),
                          fmaf(second_bf16(pairs[i]), scaling.scale[i % 2], scaling.bias[i % 2]));
        }
        return;
    }
#pragma unroll
    for (uint32_t i = 0; i < 4; i++) {
        uint32_t scale = __byte_perm(__float_as_uint(scaling.scale[i % 2]), 0, 0x3232);
        uint32_t bias = __byte_perm(__float_as_uint(scaling.bias[i % 2]), 0, 0x3232);
        pairs[i] = fma_bf16_pairs(pairs[i], scale, bias);
    }
}

DEVICE void convert_float_codes(uint32_t pairs[RECORD_PAIRS], uint32_t kind) {
    if (kind == CODES_F16) {
#pragma unroll
        for (uint32_t i = 0; i < RECORD_PAIRS; i++) {
            pairs[i] =
                pack_bf16(widen_f16((uint16_t)pairs[i]), widen_f16((uint16_t)(pairs[i] >> 16)));
        }
    } else if (kind == CODES_E2M1) {
#pragma unroll
        for (uint32_t i = 0; i < RECORD_PAIRS; i++) {
            pairs[i] = e2m1_as_bf16(pairs[i]);
        }
    } else if (kind == CODES_E4M3) {
#pragma unroll
        for (uint32_t i = 0; i < RECORD_PAIRS; i++) {
            pairs[i] = e4m3_as_bf16(pairs[i]);
        }
    }
}

DEVICE void dequantize_any(uint32_t pairs[RECORD_PAIRS], const uint8_t *record,
                           RecordFormat format) {
    read_any_codes(pairs, record, format.bits);
    if (format.scales == SCALES_BF16 && format.parts == 1) {
        PairScaling scaling = read_bf16_scaling(record + entry_offset(format, 0, 0), 0);
#pragma unroll
        for (uint32_t i = 0; i < RECORD_PAIRS; i++) {
            pairs[i] = fma_bf16_pairs(pairs[i], scaling.scale[i % 2], scaling.bias[i % 2]);
        }
        return;
    }
    convert_float_codes(pairs, format.codes);
    if (format.scales == SCALES_NONE) {
        return;
    }
    Scaling scaling = {};
#pragma unroll
    for (uint32_t step = 0; step < RECORD_STEPS; step++) {
        if (step * format.parts % RECORD_STEPS == 0) {
            scaling = read_scaling(format, record, step * format.parts / RECORD_STEPS);
        }
        scale_step(pairs + 4 * step, format, scaling);
    }
}

template <bool COMMON>
DEVICE void dequantize(uint32_t pairs[RECORD_PAIRS], const uint8_t *record, RecordFormat format) {
    if constexpr (COMMON) {
        dequantize_common(pairs, record);
    } else {
        dequantize_any(pairs, record, format);
    }
}

// Starts a warp's copy of a record.
template <bool COMMON>
DEVICE void fetch_record(uint8_t *shared, const uint8_t *record, RecordFormat format) {
    uint32_t at = 16 * lane_index();
    if constexpr (COMMON) {
        copy_async(shared + at, record + at);
        if (at < COMMON_RECORD_SIZE - 512) {
            copy_async(shared + 512 + at, record + 512 + at);
        }
    } else {
        for (; at < format.size; at += 16 * WARP_LANES) {
            copy_async(shared + at, record + at);
        }
    }
}
