// The scalar steps that every instruction set shares or must match.
#pragma once

#include <math.h>

#include "backend/cpu/layout.h"
#include "backend/operations.h"

// A float sum across a vector has this many running sums, whatever the machine's vector width.
// They are then added as a tree: lane i with i + 8, then with i + 4, i + 2 and i + 1.
#define LANES ((size_t)16)

// Floats near 1.5 * 2^23 are whole numbers one apart, so adding it rounds to an integer, and adding
// an integer below 2^22 to its bits converts that integer.
#define INTEGER_MAGIC 0x1.8p23F
#define INTEGER_MAGIC_BITS 0x4B400000

#define LOG2_E 1.44269504F

// 2^x is computed for x in this range. At its lower end the result is exactly 0.
#define EXP2_LOWEST (-127.0F)
#define EXP2_HIGHEST 127.0F

// ln(2)^k / k!, from k = 6 down. The error on [-1/2, 1/2] is about one part in 10^7.
static const float EXP2_SERIES[] = {1.54035304e-4F,
                                    1.33335581e-3F,
                                    9.61812911e-3F,
                                    5.55041087e-2F,
                                    2.40226507e-1F,
                                    6.93147181e-1F,
                                    1.0F};

// These give `b` when either is NaN, as the x86 instructions do.
static inline float larger(float a, float b) {
    return a > b ? a : b;
}

static inline float smaller(float a, float b) {
    return a < b ? a : b;
}

static inline float power_of_two(float x) {
    x = smaller(EXP2_HIGHEST, larger(EXP2_LOWEST, x));
    float shifted = x + INTEGER_MAGIC;
    float fraction = x - (shifted - INTEGER_MAGIC);
    float series = EXP2_SERIES[0];
    for (size_t i = 1; i < COUNT_OF(EXP2_SERIES); i++) {
        series = fmaf(series, fraction, EXP2_SERIES[i]);
    }
    return series * f32_from_bits((f32_to_bits(shifted) + 127) << 23);
}

// GELU's tanh form is x * sigmoid(2 sqrt(2 / pi) (x + 0.044715 x^3)). These include -log2(e).
#define GELU_LINEAR (-2.30220820F)
#define GELU_CUBIC (-0.102943240F)

static inline float nonlinear(float x, Nonlinearity nonlinearity) {
    float slope = nonlinearity == NONLINEAR_GELU ? fmaf(x * x, GELU_CUBIC, GELU_LINEAR) : -LOG2_E;
    return (nonlinearity == NONLINEAR_SIGMOID ? 1.0F : x) / (1.0F + power_of_two(x * slope));
}

static inline float convolve_channel(const float *const *inputs, const float *weights, size_t taps,
                                     size_t count, size_t channel) {
    float sum = 0;
    for (size_t tap = 0; tap < taps; tap++) {
        sum = fmaf(inputs[tap][channel], weights[tap * count + channel], sum);
    }
    return nonlinear(sum, NONLINEAR_SILU);
}

static inline float inverse_rms(float sum_of_squares, size_t count, float epsilon) {
    return 1.0F / sqrtf(sum_of_squares / (float)count + epsilon);
}

// Turns (head[0], head[pairs]) by the angle whose cosine and sine are turns[0] and turns[pairs].
static inline void rotate_pair(float *head, const float *turns, size_t pairs) {
    float first = head[0];
    float second = head[pairs];
    head[0] = first * turns[0] - second * turns[pairs];
    head[pairs] = second * turns[0] + first * turns[pairs];
}

// Magnitudes are compared as integers, where NaN is the largest and so spreads to the result.
#define MAGNITUDE_MASK 0x7FFFFFFF

// The scale of a block of activations, from the bits of its largest magnitude. It has a floor, so
// that a block of zeros needs no case of its own and no product with a scale is denormal.
static inline float block_scale(uint32_t largest_bits) {
    float scale = larger(0x1p-80F, f32_from_bits(largest_bits) * (1.0F / 127));
    return f32_from_bits(f32_to_bits(scale) & ~3U);
}

static inline BlockScale block_summary(float scale, int32_t sum_of_codes) {
    return (BlockScale){scale, -INTEGER_MAGIC * scale, (float)sum_of_codes * scale};
}

// Large values saturate, so that one outlier does not turn every later score into NaN.
static inline uint16_t saturate_to_f16(float value) {
    return f32_to_f16(smaller(F16_MAX, larger(-F16_MAX, value)));
}
