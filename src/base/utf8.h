// UTF-8, as the Unicode standard defines it: no overlong forms and no surrogates.
#pragma once

#include <stdint.h>

#include "base/buffer.h"

#define UTF8_REPLACEMENT 0xFFFD
#define UTF8_BYTE_ORDER_MARK "\xEF\xBB\xBF"

enum {
    UTF8_INVALID = -1,
    UTF8_UNFINISHED = -2, // The text ends inside what could still become a character.
};

// Reads the first character of non-empty text and returns its size. On bad bytes `*code` is
// UTF8_INVALID or UTF8_UNFINISHED, and the size covers what one U+FFFD should replace.
size_t utf8_decode(Slice text, int32_t *code);
// Returns the size written.
size_t utf8_encode(int32_t code, char out[4]);
void utf8_append(Buffer *out, int32_t code);
// The length of the longest valid prefix.
size_t utf8_valid_length(Slice text);
// Appends `text` with U+FFFD for each bad sequence. With `more_follows`, an unfinished character
// at the end is left out. Returns how many bytes of `text` were used.
size_t utf8_append_repaired(Buffer *out, Slice text, bool more_follows);

// The character that begins at a UTF-16 unit. It is above U+FFFF when it takes `next` as well,
// and U+FFFD for a lone surrogate.
int32_t utf16_decode(int32_t unit, int32_t next);
