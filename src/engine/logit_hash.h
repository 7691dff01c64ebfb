// A hash of rows of logits, in order. Two runs kept the same bits if their hashes are equal.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include <xxhash.h>

// Start from a hash of 0.
static inline uint64_t logit_hash_add(uint64_t hash, const float *row, size_t vocabulary) {
    return XXH3_64bits_withSeed(row, vocabulary * sizeof *row, hash);
}
