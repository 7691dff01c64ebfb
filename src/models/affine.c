#include "models/affine.h"

#include <math.h>

#define SMALLEST_STEP 1e-7F

// The grid starts at the extreme of larger magnitude and runs towards the other, so the scale is
// often negative. Its step is then adjusted to put a point on zero.
static AffineGroup choose_grid(const float *values, size_t count, float top_code) {
    float low = values[0];
    float high = values[0];
    for (size_t i = 1; i < count; i++) {
        low = values[i] < low ? values[i] : low;
        high = values[i] > high ? values[i] : high;
    }
    float step = fmaxf((high - low) / top_code, SMALLEST_STEP);
    AffineGroup grid = -low > fabsf(high) ? (AffineGroup){step, low} : (AffineGroup){-step, high};
    float steps_from_zero = rintf(grid.bias / grid.scale);
    if (steps_from_zero == 0) {
        return (AffineGroup){grid.scale, 0};
    }
    return (AffineGroup){grid.bias / steps_from_zero, grid.bias};
}

// Adding 2^23 leaves the nearest integer, ties to even, in a float's low bits.
static uint32_t nearest_code(float position, float top_code) {
    float above_zero = position > 0 ? position : 0;
    float clamped = above_zero < top_code ? above_zero : top_code;
    return f32_to_bits(clamped + 0x1p23F) & 0xFF;
}

AffineGroup affine_quantize(AffineFormat format, const float *values, uint8_t *packed) {
    float top_code = (float)((1U << format.bits) - 1);
    AffineGroup grid = choose_grid(values, format.group_size, top_code);
    // The codes are one little-endian stream of bits, so every eight fill whole bytes.
    for (size_t first = 0; first < format.group_size; first += 8) {
        uint64_t stream = 0;
        for (size_t i = 0; i < 8; i++) {
            float position = (values[first + i] - grid.bias) / grid.scale;
            stream |= (uint64_t)nearest_code(position, top_code) << (i * format.bits);
        }
        for (size_t i = 0; i < format.bits; i++) {
            *packed++ = (uint8_t)(stream >> (8 * i));
        }
    }
    return grid;
}
