// DeltaNet's convolution and recurrence.
#pragma once

#include "backend/cpu/simd/elementwise.h"

static void convolve(float *out, const float *const *inputs, const float *weights, size_t taps,
                     size_t count) {
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        Floats sum = floats_all(0);
        for (size_t tap = 0; tap < taps; tap++) {
            sum = floats_fma(floats_load(inputs[tap] + i), floats_load(weights + tap * count + i),
                             sum);
        }
        floats_store(out + i, floats_nonlinear(sum, NONLINEAR_SILU));
    }
    for (; i < count; i++) {
        out[i] = convolve_channel(inputs, weights, taps, count, i);
    }
}

// Three sums a vector: the change, the result, and what the next row recalls.
#define DELTA_WIDTH ((size_t)(FLOAT_TILE_VECTORS >= 12 ? 4 : 2))

// Updates the state for one row. While each number is in a register it also adds to what the next
// row's key recalls, which saves that row a pass over the state.
INLINE void advance_row(DeltaStrip strip, size_t row, Floats recalled[DELTA_WIDTH]) {
    const float *query = strip.queries + row * strip.stride;
    const float *key = strip.keys + row * strip.stride;
    const float *next_key = row + 1 < strip.rows ? key + strip.stride : key;
    float *values = strip.values + row * strip.stride;
    Floats decay = floats_all(strip.gates[row].decay);
    Floats changes[DELTA_WIDTH];
    Floats results[DELTA_WIDTH];
    UNROLL
    for (size_t v = 0; v < DELTA_WIDTH; v++) {
        Floats error =
            floats_subtract(floats_load(values + v * LANES), floats_multiply(recalled[v], decay));
        changes[v] = floats_multiply(error, floats_all(strip.gates[row].strength));
        results[v] = floats_all(0);
        recalled[v] = floats_all(0);
    }
    for (size_t i = 0; i < strip.key_size; i++) {
        Floats key_part = floats_all(key[i]);
        Floats query_part = floats_all(query[i]);
        Floats next_key_part = floats_all(next_key[i]);
        UNROLL
        for (size_t v = 0; v < DELTA_WIDTH; v++) {
            float *stored = strip.state + i * STRIP + v * LANES;
            Floats state =
                floats_fma(changes[v], key_part, floats_multiply(floats_load(stored), decay));
            floats_store(stored, state);
            results[v] = floats_fma(state, query_part, results[v]);
            recalled[v] = floats_fma(state, next_key_part, recalled[v]);
        }
    }
    UNROLL
    for (size_t v = 0; v < DELTA_WIDTH; v++) {
        floats_store(values + v * LANES, results[v]);
    }
}

static void advance_delta(const DeltaStrip *whole) {
    for (size_t first = 0; first < STRIP; first += DELTA_WIDTH * LANES) {
        DeltaStrip strip = *whole;
        strip.state += first;
        strip.values += first;
        Floats recalled[DELTA_WIDTH];
        UNROLL
        for (size_t v = 0; v < DELTA_WIDTH; v++) {
            recalled[v] = floats_all(0);
        }
        for (size_t i = 0; i < strip.key_size; i++) {
            prefetch(strip.state + i * STRIP, PREFETCH_DISTANCE, DELTA_WIDTH * CACHE_LINE);
            UNROLL
            for (size_t v = 0; v < DELTA_WIDTH; v++) {
                Floats state = floats_load(strip.state + i * STRIP + v * LANES);
                recalled[v] = floats_fma(state, floats_all(strip.keys[i]), recalled[v]);
            }
        }
        for (size_t row = 0; row < strip.rows; row++) {
            advance_row(strip, row, recalled);
        }
    }
}
