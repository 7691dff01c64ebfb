// The scalar steps that every instruction set shares or must match.
#pragma once

#include <math.h>

#include "backend/cpu/exact_steps.h"
#include "backend/cpu/layout.h"
#include "backend/operations.h"
#include "base/elementary.h"

// A float sum across a vector has this many running sums, whatever the machine's vector width.
// They are then added as a tree: lane i with i + 8, then with i + 4, i + 2 and i + 1.
#define LANES ((size_t)16)

static inline float convolve_channel(const float *const *inputs, const float *weights, size_t taps,
                                     size_t count, size_t channel) {
    float sum = 0;
    for (size_t tap = 0; tap < taps; tap++) {
        sum = fmaf(inputs[tap][channel], weights[tap * count + channel], sum);
    }
    return nonlinear(sum, NONLINEAR_SILU);
}

static inline double softplus(double x) {
    return x > 30 ? x : elementary_log(1 + elementary_exp(x));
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

// Large values saturate, so that one outlier does not turn every later score into NaN.
static inline uint16_t saturate_to_f16(float value) {
    return f32_to_f16(smaller(F16_MAX, larger(-F16_MAX, value)));
}
