// Text whose bytes remember where they came from, through every normalizer.
#pragma once

#include <stdint.h>

#include "base/buffer.h"

enum {
    MARK_UNTRUSTED = 1,
    MARK_OPENING = 2, // From the first character of the input.
};

typedef struct {
    Slice text;
    const uint8_t *marks; // [text.length]
} MarkedText;

typedef struct {
    Buffer text;
    Buffer marks;
} MarkedBuffer;

static inline MarkedText marked_between(MarkedText marked, size_t start, size_t end) {
    return (MarkedText){{marked.text.bytes + start, end - start}, marked.marks + start};
}

// The marks that any byte has.
static inline uint8_t marked_union(MarkedText marked) {
    uint8_t marks = 0;
    for (size_t i = 0; i < marked.text.length; i++) {
        marks |= marked.marks[i];
    }
    return marks;
}

static inline void marked_copy(MarkedBuffer *out, MarkedText marked) {
    buffer_append(&out->text, marked.text.bytes, marked.text.length);
    buffer_append(&out->marks, marked.marks, marked.text.length);
}

static inline void marked_append(MarkedBuffer *out, Slice text, uint8_t mark) {
    buffer_append(&out->text, text.bytes, text.length);
    void *marks = buffer_extend(&out->marks, text.length);
    if (marks) {
        memset(marks, mark, text.length);
    }
}
