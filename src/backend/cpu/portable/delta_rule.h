// DeltaNet's convolution and recurrence.
#pragma once

#include "backend/cpu/portable/elementwise.h"

static void convolve(float *out, const float *const *inputs, const float *weights, size_t taps,
                     size_t count) {
    for (size_t i = 0; i < count; i++) {
        out[i] = convolve_channel(inputs, weights, taps, count, i);
    }
}

static void advance_delta(const DeltaStrip *strip) {
    for (size_t row = 0; row < strip->rows; row++) {
        const float *query = strip->queries + row * strip->stride;
        const float *key = strip->keys + row * strip->stride;
        float *values = strip->values + row * strip->stride;
        DeltaGates gates = strip->gates[row];
        for (size_t lane = 0; lane < STRIP; lane++) {
            float *column = strip->state + lane;
            float recalled = 0;
            for (size_t i = 0; i < strip->key_size; i++) {
                recalled = fmaf(column[i * STRIP], key[i], recalled);
            }
            float change = (values[lane] - recalled * gates.decay) * gates.strength;
            float result = 0;
            for (size_t i = 0; i < strip->key_size; i++) {
                column[i * STRIP] = fmaf(change, key[i], column[i * STRIP] * gates.decay);
                result = fmaf(column[i * STRIP], query[i], result);
            }
            values[lane] = result;
        }
    }
}
