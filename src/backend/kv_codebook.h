// What every back end's compressed KV has in common.
//
// A head is padded with zeros to its *width*, a power of two, and *mixed*: fixed signs, and then a
// Hadamard transform. That rotation spreads a few large channels over all of them, which leaves the
// numbers nearly Gaussian. Each then becomes a *level*, an int8, and the head keeps one scale.
//
//   8 bits  the level is the code, and the largest magnitude is 127
//   4 bits  a sign and one of eight magnitudes; the scale restores the head's norm
//
// Rotations keep dot products and commute with sums. So queries are mixed too, attention runs on
// the levels, and only its result is turned back.
#pragma once

#include "backend/kv_coding.h"
#include "base/scalar.h"

#define KV_LEAST_WIDTH 64
#define KV_MAGNITUDES 8
// The Lloyd-Max quantizer of a Gaussian, rounded: 6, 18, 31, 44, 58, 75, 96 and 127.
#define KV_MAGNITUDE_BYTES UINT64_C(0x7F604B3A2C1F1206)
// Of a four-bit code, whose other bits index the magnitudes.
#define KV_SIGN_BIT 8U
// Of levels, for numbers whose root mean square is 1.
#define KV_LEVELS_A_DEVIATION 46.476F

static inline ALSO_ON_GPU uint32_t kv_key_bits(KvCoding coding) {
    return coding == KV_K4V4 ? 4 : 8;
}

static inline ALSO_ON_GPU uint32_t kv_value_bits(KvCoding coding) {
    return coding == KV_K8V8 ? 8 : 4;
}

static inline size_t kv_mixed_width(size_t head_size) {
    size_t width = KV_LEAST_WIDTH;
    while (width < head_size) {
        width *= 2;
    }
    return width;
}

// Bit i says whether column 32 * word + i is negated. Any bits without a pattern would do, but
// stored state depends on these.
static inline ALSO_ON_GPU uint32_t kv_signs(uint32_t word) {
    uint32_t bits = (word + 1) * 0x9E3779B9U;
    bits = (bits ^ bits >> 16) * 0x85EBCA6BU;
    bits = (bits ^ bits >> 13) * 0xC2B2AE35U;
    return bits ^ bits >> 16;
}

static inline ALSO_ON_GPU int32_t kv_magnitude(uint32_t index) {
    return (int32_t)(KV_MAGNITUDE_BYTES >> 8 * index & 0xFF);
}

// The index of the nearest, for a magnitude in levels.
static inline ALSO_ON_GPU uint32_t kv_nearest_magnitude(float magnitude) {
    uint32_t index = 0;
    for (uint32_t i = 1; i < KV_MAGNITUDES; i++) {
        index += magnitude > 0.5F * (float)(kv_magnitude(i - 1) + kv_magnitude(i));
    }
    return index;
}
