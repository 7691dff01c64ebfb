// Names for contents, which nobody can make collide: SHA-256, chained and cut to 128 bits.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

// A chain starts from a zeroed one.
typedef struct {
    uint8_t bytes[16];
} Digest;

Digest digest_extend(Digest before, const void *bytes, size_t size);

static inline bool digest_equal(Digest a, Digest b) {
    return memcmp(a.bytes, b.bytes, sizeof a.bytes) == 0;
}
