// A run of tokens whose state is worth keeping, and what the caches should know of it.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

// The places in a prompt from which its conversation is likeliest to go on. 0 is none.
typedef struct {
    size_t opening;  // The end of the first message, which other conversations may share.
    size_t question; // The end of the user's latest. Templates rewrite what follows it.
    size_t reply;    // The start of the generation prompt.
} Landmarks;

typedef struct {
    const int32_t *tokens;
    size_t length;
    Landmarks landmarks;
    bool is_shared; // Conversations part at its end.
} Prefix;

// The first place from `start` on where the two differ, or else `end`.
static inline size_t tokens_agree_until(const int32_t *a, const int32_t *b, size_t start,
                                        size_t end) {
    const size_t stride = 64;
    while (start + stride <= end && memcmp(a + start, b + start, stride * sizeof *a) == 0) {
        start += stride;
    }
    while (start < end && a[start] == b[start]) {
        start++;
    }
    return start;
}
