// A row of logits, read in blocks of 64 so that most can be judged by their largest alone.
// The vectors are the 128 bits that every processor has, and each sum has one order.
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "base/gumbel.h"

#define LOGIT_BLOCK GUMBEL_BLOCK

typedef float Floats __attribute__((vector_size(16)));
typedef uint32_t FloatBits __attribute__((vector_size(16)));

// The logits from `first` on. A row's last block may be short: `spare` then holds it, padded with
// logits that nothing can choose.
static inline const float *logit_block_at(const float *logits, size_t count, size_t first,
                                          float spare[LOGIT_BLOCK]) {
    if (count - first >= LOGIT_BLOCK) {
        return logits + first;
    }
    for (size_t i = 0; i < LOGIT_BLOCK; i++) {
        spare[i] = first + i < count ? logits[first + i] : -INFINITY;
    }
    return spare;
}

static inline Floats floats_load(const float *values) {
    Floats loaded;
    memcpy(&loaded, values, sizeof loaded);
    return loaded;
}

static inline Floats floats_max(Floats a, Floats b) {
    Floats larger;
    for (int lane = 0; lane < 4; lane++) {
        larger[lane] = a[lane] > b[lane] ? a[lane] : b[lane];
    }
    return larger;
}

// Infinity if the block holds a NaN.
static inline float logit_block_max(const float *block) {
    Floats even = floats_load(block);
    Floats odd = floats_load(block + 4);
    Floats sum = even + odd; // Unlike a maximum, a sum never loses a NaN.
#pragma GCC unroll 7
    for (size_t i = 8; i < LOGIT_BLOCK; i += 8) {
        even = floats_max(even, floats_load(block + i));
        odd = floats_max(odd, floats_load(block + i + 4));
        sum += floats_load(block + i) + floats_load(block + i + 4);
    }
    Floats max = floats_max(even, odd);
    max = floats_max(max, __builtin_shufflevector(max, max, 2, 3, 0, 1));
    max = floats_max(max, __builtin_shufflevector(max, max, 1, 0, 3, 2));
    sum += __builtin_shufflevector(sum, sum, 2, 3, 0, 1);
    return isnan(sum[0] + sum[1]) ? INFINITY : max[0];
}

// 2^x for x <= 0, within 3e-7 of its value, and 0 below 2^-100.
static inline Floats floats_exp2(Floats x) {
    const float shift = 0x1.8p23F; // Adding it leaves the nearest integer in the low bits.
    Floats shifted = x + shift;
    Floats rest = x - (shifted - shift);
    Floats power = 0.0013264727F * rest + 0.009671513F;
    power = power * rest + 0.055507336F;
    power = power * rest + 0.24022242F;
    power = power * rest + 0.693147F;
    power = power * rest + 1.0F;
    FloatBits scaled = (FloatBits)power + ((FloatBits)shifted << 23);
    return (Floats)(scaled & (FloatBits)(x > -100.0F));
}

// The sum of exp((logit - max) * scale).
static inline float logit_block_weight(const float *block, float max, float scale) {
    float binary_scale = scale * (float)M_LOG2E;
    Floats sum = {0};
#pragma GCC unroll 4
    for (size_t i = 0; i < LOGIT_BLOCK; i += 4) {
        sum += floats_exp2((floats_load(block + i) - max) * binary_scale);
    }
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

// A million logits this far below the largest weigh less than 1e-7 of it together.
#define LOGIT_NEGLIGIBLE (-30.0F)
