// The scalar steps of an MLP. The GPU kernels that stand in for the CPU compile them too.
#pragma once

#include <math.h>

#include "backend/nonlinearity.h"
#include "base/scalar.h"

// Floats near 1.5 * 2^23 are whole numbers one apart, so adding it rounds to an integer, and adding
// an integer below 2^22 to its bits converts that integer.
#define INTEGER_MAGIC 0x1.8p23F
#define INTEGER_MAGIC_BITS 0x4B400000

#define LOG2_E 1.44269504F

// 2^x is computed for x in this range. At its lower end the result is exactly 0.
#define EXP2_LOWEST (-127.0F)
#define EXP2_HIGHEST 127.0F

#define EXP2_TERMS 7

// ln(2)^k / k!, from k = 6 down. The error on [-1/2, 1/2] is about one part in 10^7.
static inline ALSO_ON_GPU float exp2_term(size_t index) {
    static const float terms[EXP2_TERMS] = {1.54035304e-4F,
                                            1.33335581e-3F,
                                            9.61812911e-3F,
                                            5.55041087e-2F,
                                            2.40226507e-1F,
                                            6.93147181e-1F,
                                            1.0F};
    return terms[index];
}

// These give `b` when either is NaN, as the x86 instructions do.
static inline ALSO_ON_GPU float larger(float a, float b) {
    return a > b ? a : b;
}

static inline ALSO_ON_GPU float smaller(float a, float b) {
    return a < b ? a : b;
}

static inline ALSO_ON_GPU float power_of_two(float x) {
    x = smaller(EXP2_HIGHEST, larger(EXP2_LOWEST, x));
    float shifted = x + INTEGER_MAGIC;
    float fraction = x - (shifted - INTEGER_MAGIC);
    float series = exp2_term(0);
    for (size_t i = 1; i < EXP2_TERMS; i++) {
        series = fmaf(series, fraction, exp2_term(i));
    }
    return series * f32_from_bits((f32_to_bits(shifted) + 127) << 23);
}

// GELU's tanh form is x * sigmoid(2 sqrt(2 / pi) (x + 0.044715 x^3)). These include -log2(e).
#define GELU_LINEAR (-2.30220820F)
#define GELU_CUBIC (-0.102943240F)

static inline ALSO_ON_GPU float nonlinear(float x, Nonlinearity nonlinearity) {
    float slope = nonlinearity == NONLINEAR_GELU ? fmaf(x * x, GELU_CUBIC, GELU_LINEAR) : -LOG2_E;
    return (nonlinearity == NONLINEAR_SIGMOID ? 1.0F : x) / (1.0F + power_of_two(x * slope));
}

// Activations for affine weights are int8, in blocks that share a scale. A block's dot product
// with a row of codes is then an exact integer.
typedef struct {
    float scale;  // Its two last bits are clear, which makes `offset` exact.
    float offset; // -INTEGER_MAGIC * scale
    float sum;    // The sum of the codes, times the scale. It multiplies the weights' bias.
} BlockScale;

// Magnitudes are compared as integers, where NaN is the largest and so spreads to the result.
#define MAGNITUDE_MASK 0x7FFFFFFF

// The scale of a block of activations, from the bits of its largest magnitude. It has a floor, so
// that a block of zeros needs no case of its own and no product with a scale is denormal.
static inline ALSO_ON_GPU float block_scale(uint32_t largest_bits) {
    float scale = larger(0x1p-80F, f32_from_bits(largest_bits) * (1.0F / 127));
    return f32_from_bits(f32_to_bits(scale) & ~3U);
}

// `inverse` is 1 over the block's scale.
static inline ALSO_ON_GPU int8_t activation_code(float x, float inverse) {
    return (int8_t)f32_to_bits(fmaf(x, inverse, INTEGER_MAGIC));
}

static inline ALSO_ON_GPU BlockScale block_summary(float scale, int32_t sum_of_codes) {
    return (BlockScale){scale, -INTEGER_MAGIC * scale, (float)sum_of_codes * scale};
}

// Veltkamp's splitting: multiplying by 2^16 + 1 pushes out all but the first 8 of a float's 24
// bits.
#define BF16_SPLITTER 65537.0F

static inline ALSO_ON_GPU float nearest_bf16(float x) {
    float grown = x * BF16_SPLITTER;
    return grown - (grown - x);
}
