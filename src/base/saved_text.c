#include "base/saved_text.h"

#include "base/utf8.h"

static Slice tail(const Buffer *text, size_t start) {
    return (Slice){buffer_slice(text).bytes + start, text->length - start};
}

static size_t count_byte(Slice text, char byte) {
    size_t count = 0;
    for (size_t at = 0; at < text.length; at++) {
        count += text.bytes[at] == byte;
    }
    return count;
}

static bool has_utf16_mark(Slice text) {
    return slice_starts_with(text, "\xFF\xFE") || slice_starts_with(text, "\xFE\xFF");
}

bool saved_text_is_wide(Slice text) {
    Slice start = {text.bytes, text.length < 4 ? 0 : 4};
    return has_utf16_mark(text) || count_byte(start, '\0') >= 2;
}

// `text` begins with its byte-order mark.
static void append_utf16(Buffer *out, Slice text) {
    const uint8_t *bytes = (const uint8_t *)text.bytes;
    size_t high = bytes[0] == 0xFF;
    for (size_t at = 2; at + 1 < text.length; at += 2) {
        int32_t unit = bytes[at + high] << 8 | bytes[at + 1 - high];
        int32_t next = at + 3 < text.length ? bytes[at + 2 + high] << 8 | bytes[at + 3 - high] : 0;
        int32_t code = utf16_decode(unit, next);
        utf8_append(out, code);
        at += code > 0xFFFF ? 2 : 0;
    }
}

static bool convert_utf16(Buffer *text, size_t start, Error *error) {
    if ((text->length - start) % 2 != 0) {
        return error_set(error, ERROR_INVALID, "the UTF-16 text ends inside a character");
    }
    Buffer converted = {.budget = text->budget};
    append_utf16(&converted, tail(text, start));
    buffer_truncate(text, start);
    buffer_append(text, converted.bytes, converted.length);
    bool ok = buffer_check(&converted, error) && buffer_check(text, error);
    buffer_free(&converted);
    return ok;
}

// Unmarked UTF-16 is often valid UTF-8 too, but for its many NULs. A log may have a stray one.
static bool check_utf8(Slice text, Error *error) {
    if (count_byte(text, '\0') > text.length / 4) {
        return error_set(error, ERROR_INVALID,
                         "not UTF-8 text: it is binary, UTF-32, or UTF-16 without a byte-order "
                         "mark; save it as UTF-8");
    }
    size_t valid = utf8_valid_length(text);
    return valid == text.length ||
           error_set(error, ERROR_INVALID, "not UTF-8 text at line %zu; save it as UTF-8",
                     1 + count_byte((Slice){text.bytes, valid}, '\n'));
}

static void drop_mark_and_returns(Buffer *text, size_t start) {
    bool is_marked = slice_starts_with(tail(text, start), UTF8_BYTE_ORDER_MARK);
    size_t kept = start;
    for (size_t at = start + (is_marked ? strlen(UTF8_BYTE_ORDER_MARK) : 0); at < text->length;
         at++) {
        // A buffer has a NUL after its end.
        if (text->bytes[at] != '\r' || text->bytes[at + 1] != '\n') {
            text->bytes[kept++] = text->bytes[at];
        }
    }
    buffer_truncate(text, kept);
}

bool saved_text_decode(Buffer *text, size_t start, Error *error) {
    if (has_utf16_mark(tail(text, start)) && !convert_utf16(text, start, error)) {
        return false;
    }
    if (!check_utf8(tail(text, start), error)) {
        return false;
    }
    drop_mark_and_returns(text, start);
    return true;
}
