#include "base/base64.h"

#include <openssl/evp.h>
#include <stdint.h>

#include "base/checked.h"

enum {
    FOREIGN = 64,
    IGNORED
};

static void fill_values(uint8_t values[256]) {
    static const char alphabet[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    memset(values, FOREIGN, 256);
    for (uint8_t value = 0; value < 64; value++) {
        values[(uint8_t)alphabet[value]] = value;
    }
    values['-'] = values['+'];
    values['_'] = values['/'];
    for (const char *blank = "= \t\r\n"; *blank; blank++) {
        values[(uint8_t)*blank] = IGNORED;
    }
}

bool base64_decode(Arena *arena, Slice text, Slice *bytes, Error *error) {
    uint8_t values[256];
    fill_values(values);
    uint8_t *out = arena_alloc(arena, text.length / 4 * 3 + 3, error);
    size_t length = 0;
    uint32_t bits = 0;
    unsigned bit_count = 0;
    for (size_t i = 0; out && i < text.length; i++) {
        uint8_t value = values[(uint8_t)text.bytes[i]];
        if (value == FOREIGN) {
            return error_set(error, ERROR_INVALID, "the data is not base64, at byte %zu", i);
        }
        if (value != IGNORED) {
            bits = bits << 6 | value;
            bit_count += 6;
        }
        if (bit_count >= 8) {
            bit_count -= 8;
            out[length++] = (uint8_t)(bits >> bit_count);
        }
    }
    *bytes = (Slice){(const char *)out, length};
    return out != NULL;
}

// The NUL that OpenSSL adds falls on the buffer's own.
void base64_append(Buffer *out, Slice bytes) {
    unsigned char *text = buffer_extend(out, size_div_up(bytes.length, 3) * 4);
    if (text) {
        EVP_EncodeBlock(text, (const unsigned char *)bytes.bytes, (int)bytes.length);
    }
}
