// Counter-based random numbers: a value depends on its key alone, not on what was drawn before.
#pragma once

#include <stdint.h>

#include "base/everywhere.h"

// Value number `index` of the SplitMix64 stream that starts at `seed`. Nest calls for longer keys.
EVERYWHERE uint64_t random_at(uint64_t seed, uint64_t index) {
    uint64_t bits = seed + (index + 1) * 0x9E3779B97F4A7C15U;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
    return bits ^ bits >> 31;
}

// The same stream, read in order.
typedef struct {
    uint64_t seed;
    uint64_t drawn;
} Random;

static inline uint64_t random_next(Random *random) {
    return random_at(random->seed, random->drawn++);
}

static inline uint64_t random_below(Random *random, uint64_t bound) {
    return random_next(random) % bound;
}

// Uniform in [-1, 1).
static inline float random_signed(Random *random) {
    return (float)(random_next(random) >> 40) * 0x1p-23F - 1.0F;
}
