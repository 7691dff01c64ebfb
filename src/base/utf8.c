#include "base/utf8.h"

size_t utf8_decode(Slice text, int32_t *code) {
    const uint8_t *bytes = (const uint8_t *)text.bytes;
    uint8_t lead = bytes[0];
    if (lead < 0xC2 || lead > 0xF4) {
        *code = lead < 0x80 ? lead : UTF8_INVALID;
        return 1;
    }
    size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    // The second byte's range rules out overlong forms, surrogates and codes past U+10FFFF.
    uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    int32_t value = lead & (0x7F >> size);
    for (size_t i = 1; i < size; i++) {
        if (i == text.length || bytes[i] < low || bytes[i] > high) {
            *code = i == text.length ? UTF8_UNFINISHED : UTF8_INVALID;
            return i;
        }
        value = value << 6 | (bytes[i] & 0x3F);
        low = 0x80;
        high = 0xBF;
    }
    *code = value;
    return size;
}

size_t utf8_encode(int32_t code, char out[4]) {
    static const uint8_t leads[] = {0, 0x00, 0xC0, 0xE0, 0xF0};
    size_t size = code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
    for (size_t i = size - 1; i > 0; i--) {
        out[i] = (char)(0x80 | (code & 0x3F));
        code >>= 6;
    }
    out[0] = (char)(leads[size] | code);
    return size;
}

void utf8_append(Buffer *out, int32_t code) {
    char bytes[4];
    buffer_append(out, bytes, utf8_encode(code, bytes));
}

size_t utf8_valid_length(Slice text) {
    size_t at = 0;
    while (at < text.length) {
        if ((uint8_t)text.bytes[at] < 0x80) {
            at++;
            continue;
        }
        int32_t code;
        size_t size = utf8_decode((Slice){text.bytes + at, text.length - at}, &code);
        if (code < 0) {
            break;
        }
        at += size;
    }
    return at;
}

size_t utf8_append_repaired(Buffer *out, Slice text, bool more_follows) {
    size_t at = 0;
    while (at < text.length) {
        size_t valid = utf8_valid_length((Slice){text.bytes + at, text.length - at});
        buffer_append(out, text.bytes + at, valid);
        at += valid;
        if (at == text.length) {
            break;
        }
        int32_t code;
        size_t size = utf8_decode((Slice){text.bytes + at, text.length - at}, &code);
        if (code == UTF8_UNFINISHED && more_follows) {
            break;
        }
        utf8_append(out, UTF8_REPLACEMENT);
        at += size;
    }
    return at;
}

int32_t utf16_decode(int32_t unit, int32_t next) {
    if ((unit & 0xFC00) == 0xD800 && (next & 0xFC00) == 0xDC00) {
        return 0x10000 + ((unit & 0x3FF) << 10 | (next & 0x3FF));
    }
    return (unit & 0xF800) == 0xD800 ? UTF8_REPLACEMENT : unit;
}
