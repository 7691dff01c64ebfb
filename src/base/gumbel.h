// Gumbel noise as a function of seed, choice, position and token id. The token with the largest
// logit plus noise is a fair sample.
//
// A token's noise is -log of an exponential wait. The first of a block's 64 waits is itself
// exponential, 64 times as fast, and falls on any of them alike; each other token then waits
// afresh. Drawn in that order the waits are still independent, and one hash bounds a whole block.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/elementary.h"
#include "base/random.h"

#define GUMBEL_BLOCK_HALVINGS 6
#define GUMBEL_BLOCK (1 << GUMBEL_BLOCK_HALVINGS)

EVERYWHERE uint64_t gumbel_key(uint64_t seed, size_t choice, size_t position) {
    return random_at(random_at(random_at(seed, 0), choice), position);
}

EVERYWHERE uint64_t gumbel_block_bits(uint64_t key, size_t token) {
    return random_at(key, token / GUMBEL_BLOCK);
}

EVERYWHERE bool gumbel_is_first(uint64_t block_bits, size_t token) {
    return block_bits % GUMBEL_BLOCK == token % GUMBEL_BLOCK;
}

// 53 bits, so that both u = fraction / 2^64 and 1 - u are exact and never 0.
EVERYWHERE uint64_t gumbel_fraction(uint64_t bits) {
    return (bits >> 11 | 1) << 11;
}

static inline double gumbel_wait(uint64_t bits) {
    return -elementary_log(1 - (double)gumbel_fraction(bits) * 0x1p-64);
}

static inline double gumbel_noise(uint64_t key, size_t token) {
    uint64_t block_bits = gumbel_block_bits(key, token);
    double wait = gumbel_wait(block_bits) / GUMBEL_BLOCK;
    if (!gumbel_is_first(block_bits, token)) {
        wait += gumbel_wait(random_at(block_bits, token));
    }
    return -elementary_log(wait);
}

// Above -log(gumbel_wait(bits) / 2^halvings), as -log(1 - u) >= u. It needs no logarithm.
EVERYWHERE float gumbel_bound(uint64_t bits, int halvings) {
    const float above_ln2 = 0.6932F;
    return (float)(__builtin_clzll(gumbel_fraction(bits)) + 1 + halvings) * above_ln2;
}

// Above the noise of every token in the block.
EVERYWHERE float gumbel_block_bound(uint64_t block_bits) {
    return gumbel_bound(block_bits, GUMBEL_BLOCK_HALVINGS);
}

// Above the noise of one token.
EVERYWHERE float gumbel_token_bound(uint64_t block_bits, size_t token) {
    return gumbel_is_first(block_bits, token) ? gumbel_block_bound(block_bits)
                                              : gumbel_bound(random_at(block_bits, token), 0);
}
