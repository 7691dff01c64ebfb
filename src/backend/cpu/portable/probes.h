// Loops that do nothing but read, or nothing but multiply.
#pragma once

#include "backend/cpu/portable/elementwise.h"

static uint32_t probe_read(const void *memory, size_t size) {
    const uint32_t *words = memory;
    uint32_t lanes[LANES] = {0};
    for (size_t i = 0; i < size / sizeof *words; i += LANES) {
        for (size_t lane = 0; lane < LANES; lane++) {
            lanes[lane] ^= words[i + lane];
        }
    }
    for (size_t lane = 1; lane < LANES; lane++) {
        lanes[0] ^= lanes[lane];
    }
    return lanes[0];
}

static double probe_integer(size_t rounds) {
    Chunk inputs = {0};
    AffineGroup group = {0};
    for (size_t round = 0; round < rounds; round++) {
        __asm__ volatile("" : "+m"(inputs), "+m"(group));
        int32_t dot = 0;
        for (size_t i = 0; i < AFFINE_MAX_GROUP; i++) {
            dot += group.codes[i] * inputs.codes[i];
        }
        __asm__ volatile("" : : "r"(dot));
    }
    return 2.0 * AFFINE_MAX_GROUP * (double)rounds;
}

static double probe_float(size_t rounds) {
    float sums[STRIP] = {0};
    for (size_t round = 0; round < rounds; round++) {
        __asm__ volatile("" : "+m"(sums));
        add_scaled(sums, sums, 0.5F, STRIP);
    }
    return 2.0 * STRIP * (double)rounds;
}
