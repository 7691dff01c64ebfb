// Questions about the characters of valid UTF-8, and the alphabet of byte-level vocabularies.
#pragma once

#include "base/slice.h"
#include "text/tokenizer/unicode_tables.h"

static inline Slice text_between(Slice text, size_t start, size_t end) {
    return (Slice){text.bytes + start, end - start};
}

// Reads the character at `*at` and moves past it.
static inline int32_t character_next(Slice text, size_t *at) {
    const uint8_t *bytes = (const uint8_t *)text.bytes;
    int32_t code = bytes[(*at)++];
    if (code < 0x80) {
        return code;
    }
    int following = code < 0xE0 ? 1 : code < 0xF0 ? 2 : 3;
    code &= 0x3F >> following;
    while (following-- > 0) {
        code = code << 6 | (bytes[(*at)++] & 0x3F);
    }
    return code;
}

// Reads the character before `*at` and moves to its start.
int32_t character_previous(Slice text, size_t *at);

// These are 0 for an empty text.
int32_t character_first(Slice text);
int32_t character_last(Slice text);

bool character_is_in(const CodeSet *set, int32_t code);
// Whether the text has a character that Unicode 14 lacks or puts in another category.
bool text_has_recent_character(Slice text);

// The first place from `at` on that is not white space.
size_t skip_spaces(Slice text, size_t at);
// The start of the white space that ends at `at`, but no less than `limit`.
size_t skip_spaces_backward(Slice text, size_t at, size_t limit);

// A byte-level vocabulary spells each byte as a printable character below this one.
#define BYTE_ALPHABET_END 0x144

static inline int32_t byte_alphabet_character(uint8_t byte) {
    if (byte <= 0x20) {
        return 0x100 + byte;
    }
    if (byte >= 0x7F && byte <= 0xA0) {
        return 0x121 + (byte - 0x7F);
    }
    return byte == 0xAD ? 0x143 : byte;
}

// The byte that a character spells, or -1.
int byte_alphabet_byte(int32_t code);
