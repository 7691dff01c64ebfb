// Kernels that make one pass or two over a row.
#pragma once

#include "backend/cpu/arithmetic.h"
#include "backend/cpu/kernels.h"

static float sum_lanes(float lanes[LANES]) {
    for (size_t width = LANES / 2; width > 0; width /= 2) {
        for (size_t i = 0; i < width; i++) {
            lanes[i] += lanes[i + width];
        }
    }
    return lanes[0];
}

static void normalize(float *out, const float *x, const float *weight, size_t count,
                      float epsilon) {
    float squares[LANES] = {0};
    for (size_t i = 0; i < count; i++) {
        squares[i % LANES] = fmaf(x[i], x[i], squares[i % LANES]);
    }
    float inverse = inverse_rms(sum_lanes(squares), count, epsilon);
    for (size_t i = 0; i < count; i++) {
        out[i] = x[i] * inverse * (weight ? weight[i] : 1);
    }
}

static void quantize(int8_t *codes, BlockScale *blocks, const float *x, size_t count,
                     size_t block) {
    for (size_t start = 0; start < count; start += block) {
        uint32_t largest = 0;
        for (size_t i = start; i < start + block; i++) {
            uint32_t magnitude = f32_to_bits(x[i]) & MAGNITUDE_MASK;
            largest = magnitude > largest ? magnitude : largest;
        }
        float step = block_scale(largest);
        float inverse = 1.0F / step;
        int32_t sum = 0;
        for (size_t i = start; i < start + block; i++) {
            codes[i] = activation_code(x[i], inverse);
            sum += codes[i];
        }
        blocks[start / block] = block_summary(step, sum);
    }
}

static void activate(float *out, const float *gate, const float *x, size_t count,
                     Nonlinearity nonlinearity) {
    for (size_t i = 0; i < count; i++) {
        out[i] = nonlinear(gate[i], nonlinearity) * x[i];
    }
}

// tanh(y) = 2 sigmoid(2 y) - 1
static void soft_cap(float *x, size_t count, float cap) {
    for (size_t i = 0; i < count; i++) {
        x[i] = fmaf(nonlinear(x[i] * (2 / cap), NONLINEAR_SIGMOID), 2 * cap, -cap);
    }
}

static void scale(float *out, const float *x, float factor, size_t count) {
    for (size_t i = 0; i < count; i++) {
        out[i] = x[i] * factor;
    }
}

static void add_scaled(float *out, const float *x, float factor, size_t count) {
    for (size_t i = 0; i < count; i++) {
        out[i] = fmaf(x[i], factor, out[i]);
    }
}

static void rotate(float *head, const float *turns, size_t pairs) {
    for (size_t i = 0; i < pairs; i++) {
        rotate_pair(head + i, turns + i, pairs);
    }
}

static void narrow_to_f16(uint16_t *out, const float *x, size_t count) {
    for (size_t i = 0; i < count; i++) {
        out[i] = saturate_to_f16(x[i]);
    }
}

static void round_to_bf16(float *out, const float *x, size_t count) {
    for (size_t i = 0; i < count; i++) {
        out[i] = nearest_bf16(x[i]);
    }
}
