// Kernels that make one pass or two over a row.
#pragma once

#include "backend/cpu/simd/tiles.h"

INLINE Floats floats_power_of_two(Floats x) {
    Floats magic = floats_all(INTEGER_MAGIC);
    x = floats_smaller(floats_all(EXP2_HIGHEST), floats_larger(floats_all(EXP2_LOWEST), x));
    Floats shifted = floats_add(x, magic);
    Floats fraction = floats_subtract(x, floats_subtract(shifted, magic));
    Floats series = floats_all(exp2_term(0));
    UNROLL
    for (size_t i = 1; i < EXP2_TERMS; i++) {
        series = floats_fma(series, fraction, floats_all(exp2_term(i)));
    }
    Ints exponent = ints_add(floats_to_bits(shifted), ints_all(127));
    return floats_multiply(series, floats_from_bits(ints_shift_left(exponent, 23)));
}

static void normalize(float *out, const float *x, const float *weight, size_t count,
                      float epsilon) {
    size_t whole = count - count % LANES;
    Floats squares = floats_all(0);
    for (size_t i = 0; i < whole; i += LANES) {
        squares = floats_fma(floats_load(x + i), floats_load(x + i), squares);
    }
    if (whole < count) {
        float padded[LANES] = {0};
        memcpy(padded, x + whole, (count - whole) * sizeof *x);
        squares = floats_fma(floats_load(padded), floats_load(padded), squares);
    }
    float inverse = inverse_rms(floats_sum(squares), count, epsilon);
    for (size_t i = 0; i < whole; i += LANES) {
        Floats unit = floats_multiply(floats_load(x + i), floats_all(inverse));
        floats_store(out + i, weight ? floats_multiply(unit, floats_load(weight + i)) : unit);
    }
    for (size_t i = whole; i < count; i++) {
        out[i] = x[i] * inverse * (weight ? weight[i] : 1);
    }
}

INLINE BlockScale quantize_block(int8_t *codes, const float *x, size_t block) {
    Ints largest = ints_all(0);
    UNROLL
    for (size_t i = 0; i < block; i += LANES) {
        largest = ints_larger(largest, ints_and(ints_load(x + i), ints_all(MAGNITUDE_MASK)));
    }
    float step = block_scale((uint32_t)ints_largest(largest));
    Floats inverse = floats_all(1.0F / step);
    Ints sum = ints_all(0);
    UNROLL
    for (size_t i = 0; i < block; i += LANES) {
        Floats shifted = floats_fma(floats_load(x + i), inverse, floats_all(INTEGER_MAGIC));
        Ints rounded = ints_add(floats_to_bits(shifted), ints_all(-INTEGER_MAGIC_BITS));
        ints_store_int8(codes + i, rounded);
        sum = ints_add(sum, rounded);
    }
    return block_summary(step, ints_sum(sum));
}

static void quantize(int8_t *codes, BlockScale *blocks, const float *x, size_t count,
                     size_t block) {
    for (size_t i = 0; i < count; i += block) {
        *blocks++ = block == LARGE_BLOCK   ? quantize_block(codes + i, x + i, LARGE_BLOCK)
                    : block == SMALL_BLOCK ? quantize_block(codes + i, x + i, SMALL_BLOCK)
                                           : quantize_block(codes + i, x + i, TINY_BLOCK);
    }
}

INLINE Floats floats_nonlinear(Floats x, Nonlinearity nonlinearity) {
    Floats slope = floats_all(-LOG2_E);
    if (nonlinearity == NONLINEAR_GELU) {
        slope = floats_fma(floats_multiply(x, x), floats_all(GELU_CUBIC), floats_all(GELU_LINEAR));
    }
    Floats divisor = floats_add(floats_all(1), floats_power_of_two(floats_multiply(x, slope)));
    return floats_divide(nonlinearity == NONLINEAR_SIGMOID ? floats_all(1) : x, divisor);
}

static void activate(float *out, const float *gate, const float *x, size_t count,
                     Nonlinearity nonlinearity) {
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        Floats opened = floats_nonlinear(floats_load(gate + i), nonlinearity);
        floats_store(out + i, floats_multiply(opened, floats_load(x + i)));
    }
    for (; i < count; i++) {
        out[i] = nonlinear(gate[i], nonlinearity) * x[i];
    }
}

static void soft_cap(float *x, size_t count, float cap) {
    for (size_t i = 0; i < count; i += LANES) {
        Floats doubled = floats_multiply(floats_load(x + i), floats_all(2 / cap));
        Floats sigmoid = floats_nonlinear(doubled, NONLINEAR_SIGMOID);
        floats_store(x + i, floats_fma(sigmoid, floats_all(2 * cap), floats_all(-cap)));
    }
}

static void scale(float *out, const float *x, float factor, size_t count) {
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        floats_store(out + i, floats_multiply(floats_load(x + i), floats_all(factor)));
    }
    for (; i < count; i++) {
        out[i] = x[i] * factor;
    }
}

static void add_scaled(float *out, const float *x, float factor, size_t count) {
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        Floats sum = floats_fma(floats_load(x + i), floats_all(factor), floats_load(out + i));
        floats_store(out + i, sum);
    }
    for (; i < count; i++) {
        out[i] = fmaf(x[i], factor, out[i]);
    }
}

static void rotate(float *head, const float *turns, size_t pairs) {
    size_t i = 0;
    for (; i + LANES <= pairs; i += LANES) {
        Floats first = floats_load(head + i);
        Floats second = floats_load(head + pairs + i);
        Floats cosine = floats_load(turns + i);
        Floats sine = floats_load(turns + pairs + i);
        floats_store(head + i, floats_subtract(floats_multiply(first, cosine),
                                               floats_multiply(second, sine)));
        floats_store(head + pairs + i,
                     floats_add(floats_multiply(second, cosine), floats_multiply(first, sine)));
    }
    for (; i < pairs; i++) {
        rotate_pair(head + i, turns + i, pairs);
    }
}

static void narrow_to_f16(uint16_t *out, const float *x, size_t count) {
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        Floats raised = floats_larger(floats_all(-F16_MAX), floats_load(x + i));
        floats_store_f16(out + i, floats_smaller(floats_all(F16_MAX), raised));
    }
    for (; i < count; i++) {
        out[i] = saturate_to_f16(x[i]);
    }
}

static void round_to_bf16(float *out, const float *x, size_t count) {
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        Floats values = floats_load(x + i);
        Floats grown = floats_multiply(values, floats_all(BF16_SPLITTER));
        floats_store(out + i, floats_subtract(grown, floats_subtract(grown, values)));
    }
    for (; i < count; i++) {
        out[i] = nearest_bf16(x[i]);
    }
}
