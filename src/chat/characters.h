// Offsets into a reply count characters, as the strings of Python clients do, not bytes.
#pragma once

#include "base/slice.h"

// Of valid UTF-8, from byte `start` on.
static inline size_t characters_from(Slice text, size_t start) {
    size_t count = 0;
    for (size_t i = start; i < text.length; i++) {
        count += ((unsigned char)text.bytes[i] & 0xC0) != 0x80;
    }
    return count;
}
