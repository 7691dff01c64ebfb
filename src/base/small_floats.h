// The floats of 4 and 8 bits that quantized checkpoints use. ExMy has x bits of exponent and y of
// mantissa. Each is exactly a float32.
#pragma once

#include <math.h>

#include "base/scalar.h"

#define E2M1_MAX 6.0F
#define E4M3_MAX 448.0F
#define E8M0_BIAS 127

static inline float e2m1_to_f32(unsigned code) {
    static const float MAGNITUDES[] = {0, 0.5F, 1, 1.5F, 2, 3, 4, E2M1_MAX};
    return code & 8 ? -MAGNITUDES[code & 7] : MAGNITUDES[code & 7];
}

// Its fields, moved into an F16, make a number this many times too small, subnormals included.
#define E4M3_OVER_F16 256.0F

// It has no infinity, and its largest code is NaN.
static inline ALSO_ON_GPU float e4m3_to_f32(unsigned code) {
    if ((code & 0x7F) == 0x7F) {
        return NAN;
    }
    return f16_to_f32((uint16_t)((code & 0x80) << 8 | (code & 0x7F) << 7)) * E4M3_OVER_F16;
}

// A power of two, with no sign and no zero.
static inline ALSO_ON_GPU float e8m0_to_f32(unsigned code) {
    return code == 0xFF ? NAN : code == 0 ? 0x1p-127F : f32_from_bits(code << 23);
}
