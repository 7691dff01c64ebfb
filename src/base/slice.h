// A counted string that someone else owns. It may hold NUL bytes.
#pragma once

#include <stdbool.h>
#include <string.h>

typedef struct {
    const char *bytes;
    size_t length;
} Slice;

// For "%.*s". Long text is cut so that the rest of a message survives.
#define SLICE_ARGS(slice) (int)((slice).length < 200 ? (slice).length : 200), (slice).bytes

static inline Slice slice_of(const char *text) {
    return (Slice){text, strlen(text)};
}

static inline bool slice_equal(Slice a, Slice b) {
    return a.length == b.length && (a.length == 0 || memcmp(a.bytes, b.bytes, a.length) == 0);
}

static inline bool slice_is(Slice slice, const char *text) {
    return slice_equal(slice, slice_of(text));
}

static inline bool slice_starts_with(Slice slice, const char *prefix) {
    size_t length = strlen(prefix);
    return slice.length >= length && slice_is((Slice){slice.bytes, length}, prefix);
}

static inline bool slice_ends_with(Slice slice, const char *suffix) {
    size_t length = strlen(suffix);
    return slice.length >= length &&
           slice_is((Slice){slice.bytes + slice.length - length, length}, suffix);
}
