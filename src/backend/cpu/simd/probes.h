// Loops that do nothing but read, or nothing but multiply, to find the machine's limits.
#pragma once

#include "backend/cpu/simd/tiles.h"

static uint32_t probe_read(const void *memory, size_t size) {
    Ints mixed = ints_all(0);
    for (size_t at = 0; at < size; at += CACHE_LINE) {
        const uint8_t *line = (const uint8_t *)memory + at;
        prefetch(line, PREFETCH_DISTANCE, CACHE_LINE);
        mixed = ints_xor(mixed, ints_load(line));
    }
    uint32_t lanes[LANES];
    ints_store(lanes, mixed);
    for (size_t lane = 1; lane < LANES; lane++) {
        lanes[0] ^= lanes[lane];
    }
    return lanes[0];
}

// Each sum is also an operand, so that no product can be computed once and reused.
static double probe_integer(size_t rounds) {
    volatile int32_t opaque = 1;
    Ints inputs = ints_all(opaque);
    Ints sums[FLOAT_TILE_VECTORS];
    UNROLL
    for (size_t i = 0; i < FLOAT_TILE_VECTORS; i++) {
        sums[i] = ints_all(opaque);
    }
    for (size_t round = 0; round < rounds; round++) {
        UNROLL
        for (size_t i = 0; i < FLOAT_TILE_VECTORS; i++) {
            sums[i] = dot_add(sums[i], sums[i], inputs);
        }
    }
    UNROLL
    for (size_t i = 0; i < FLOAT_TILE_VECTORS; i++) {
        opaque = ints_sum(sums[i]);
    }
    return 2.0 * 4 * LANES * FLOAT_TILE_VECTORS * (double)rounds;
}

static double probe_float(size_t rounds) {
    volatile float opaque = 0;
    Floats inputs = floats_all(opaque);
    Floats sums[FLOAT_TILE_VECTORS];
    UNROLL
    for (size_t i = 0; i < FLOAT_TILE_VECTORS; i++) {
        sums[i] = floats_all(opaque);
    }
    for (size_t round = 0; round < rounds; round++) {
        UNROLL
        for (size_t i = 0; i < FLOAT_TILE_VECTORS; i++) {
            sums[i] = floats_fma(sums[i], inputs, sums[i]);
        }
    }
    UNROLL
    for (size_t i = 0; i < FLOAT_TILE_VECTORS; i++) {
        opaque = floats_sum(sums[i]);
    }
    return 2.0 * LANES * FLOAT_TILE_VECTORS * (double)rounds;
}
