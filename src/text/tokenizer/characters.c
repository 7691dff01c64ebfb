#include "text/tokenizer/characters.h"

int32_t character_previous(Slice text, size_t *at) {
    do {
        --*at;
    } while (((uint8_t)text.bytes[*at] & 0xC0) == 0x80);
    size_t start = *at;
    return character_next(text, &start);
}

int32_t character_first(Slice text) {
    size_t at = 0;
    return text.length > 0 ? character_next(text, &at) : 0;
}

int32_t character_last(Slice text) {
    size_t at = text.length;
    return text.length > 0 ? character_previous(text, &at) : 0;
}

// `records` lie `stride` bytes apart, and each begins with a CodeRange.
static bool ranges_hold(const void *records, size_t count, size_t stride, int32_t code) {
    size_t low = 0;
    while (low < count) {
        size_t middle = (low + count) / 2;
        const CodeRange *range = (const void *)((const char *)records + middle * stride);
        if (code > range->last) {
            low = middle + 1;
        } else if (code < range->first) {
            count = middle;
        } else {
            return true;
        }
    }
    return false;
}

bool character_is_in(const CodeSet *set, int32_t code) {
    return ranges_hold(set->ranges, set->count, sizeof(CodeRange), code);
}

bool text_has_recent_character(Slice text) {
    int32_t lowest = unicode_recent_categories[0].codes.first;
    for (size_t at = 0; at < text.length;) {
        int32_t code = character_next(text, &at);
        if (code >= lowest &&
            ranges_hold(unicode_recent_categories, unicode_recent_categories_count,
                        sizeof(CategoryRange), code)) {
            return true;
        }
    }
    return false;
}

size_t skip_spaces(Slice text, size_t at) {
    size_t next = at;
    while (at < text.length && character_is_in(&unicode_spaces, character_next(text, &next))) {
        at = next;
    }
    return at;
}

size_t skip_spaces_backward(Slice text, size_t at, size_t limit) {
    size_t previous = at;
    while (at > limit && character_is_in(&unicode_spaces, character_previous(text, &previous))) {
        at = previous;
    }
    return at;
}

int byte_alphabet_byte(int32_t code) {
    if (code < 0x100) {
        return byte_alphabet_character((uint8_t)code) == code ? code : -1;
    }
    if (code >= BYTE_ALPHABET_END) {
        return -1;
    }
    return code <= 0x120 ? code - 0x100 : code < 0x143 ? code - 0x121 + 0x7F : 0xAD;
}
