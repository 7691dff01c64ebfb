#include "backend/cpu/compression.h"

#include "backend/cpu/arithmetic.h"

// Loops over so many numbers become vector instructions on any processor.
#define QUAD ((size_t)4)
#define SIGNS_A_WORD 32

static void apply_signs(float *head, size_t width) {
    static const uint32_t masks[QUAD] = {1, 2, 4, 8};
    for (float *first = head; first < head + width; first += SIGNS_A_WORD) {
        uint32_t signs = kv_signs((uint32_t)(first - head) / SIGNS_A_WORD);
        for (float *quad = first; quad < first + SIGNS_A_WORD; quad += QUAD, signs >>= QUAD) {
            for (size_t i = 0; i < QUAD; i++) {
                quad[i] = f32_from_bits(f32_to_bits(quad[i]) ^ (signs & masks[i] ? 1U << 31 : 0));
            }
        }
    }
}

static void transform_quad(float *x) {
    float sums[] = {x[0] + x[1], x[2] + x[3]};
    float differences[] = {x[0] - x[1], x[2] - x[3]};
    x[0] = sums[0] + sums[1];
    x[1] = differences[0] + differences[1];
    x[2] = sums[0] - sums[1];
    x[3] = differences[0] - differences[1];
}

static void cross_quads(float *restrict first, float *restrict second) {
    for (size_t i = 0; i < QUAD; i++) {
        float sum = first[i] + second[i];
        second[i] = first[i] - second[i];
        first[i] = sum;
    }
}

static void hadamard(float *head, size_t width) {
    for (size_t i = 0; i < width; i += QUAD) {
        transform_quad(head + i);
    }
    for (size_t distance = QUAD; distance < width; distance *= 2) {
        for (size_t pair = 0; pair < width / 2; pair += QUAD) {
            float *first = head + pair + (pair & -distance);
            cross_quads(first, first + distance);
        }
    }
}

void kv_mix(float *head, size_t head_size) {
    size_t width = kv_mixed_width(head_size);
    memset(head + head_size, 0, (width - head_size) * sizeof *head);
    apply_signs(head, width);
    hadamard(head, width);
}

void kv_unmix(float *head, size_t head_size) {
    size_t width = kv_mixed_width(head_size);
    hadamard(head, width);
    apply_signs(head, width);
}

// Both return the scale.
static float encode_bytes(uint8_t *codes, const float *x, size_t width) {
    uint32_t largest = 0;
    for (size_t i = 0; i < width; i++) {
        uint32_t magnitude = f32_to_bits(x[i]) & MAGNITUDE_MASK;
        largest = magnitude > largest ? magnitude : largest;
    }
    float scale = block_scale(largest);
    float inverse = 1.0F / scale;
    for (size_t i = 0; i < width; i++) {
        codes[i] = (uint8_t)f32_to_bits(x[i] * inverse + INTEGER_MAGIC);
    }
    return scale;
}

static float sum_of_squares(const float *x, size_t width) {
    float sums[QUAD] = {0};
    for (const float *quad = x; quad < x + width; quad += QUAD) {
        for (size_t i = 0; i < QUAD; i++) {
            sums[i] += quad[i] * quad[i];
        }
    }
    return sums[0] + sums[1] + (sums[2] + sums[3]);
}

static float encode_nibbles(uint8_t *codes, const float *x, size_t width) {
    float squares = sum_of_squares(x, width);
    float to_levels = KV_LEVELS_A_DEVIATION * inverse_rms(squares, width, 0x1p-120F);
    int32_t level_squares = 0;
    for (size_t i = 0; i < width; i++) {
        uint32_t index = kv_nearest_magnitude(fabsf(x[i]) * to_levels);
        level_squares += kv_magnitude(index) * kv_magnitude(index);
        codes[i] = (uint8_t)(index | (x[i] < 0) * KV_SIGN_BIT);
    }
    return sqrtf(squares / (float)level_squares);
}

static void store_code(uint8_t *strip, size_t bits, size_t line, size_t lane, uint8_t code) {
    if (bits == 8) {
        strip[line * STRIP + lane] = code;
        return;
    }
    uint8_t *both = &strip[line / 2 * STRIP + lane];
    *both = (uint8_t)(line % 2 ? (*both & 0x0F) | code << 4 : (*both & 0xF0) | code);
}

void kv_compress(KvFormat format, uint8_t *head, KvHalf half, size_t slot, float *numbers) {
    // As in F16, and so that no square overflows.
    for (size_t i = 0; i < format.head_size; i++) {
        numbers[i] = smaller(F16_MAX, larger(-F16_MAX, numbers[i]));
    }
    kv_mix(numbers, format.head_size);
    size_t width = kv_key_width(format);
    size_t bits = kv_bits(format, half);
    uint8_t codes[KV_MAX_HEAD_SIZE];
    float scale = (bits == 8 ? encode_bytes : encode_nibbles)(codes, numbers, width);
    // Keys and values carry the division by the width, for queries and results.
    ((float *)(head + kv_scales_offset(format, half)))[slot] = scale / (float)width;
    uint8_t *values = head + kv_keys_size(format);
    for (size_t i = 0; i < width; i++) {
        if (half == KV_KEYS) {
            store_code(head, bits, i, slot, codes[i]);
        } else {
            store_code(values, bits, kv_value_line(slot, i), i % STRIP, codes[i]);
        }
    }
}
