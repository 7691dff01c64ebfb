#include "convert/float_modes.h"

#include "base/small_floats.h"

typedef struct {
    unsigned mantissa_bits;
    float smallest_normal;
    float largest;
    unsigned sign;
} SmallFloat;

static const SmallFloat E2M1 = {1, 1, E2M1_MAX, 0x08};
static const SmallFloat E4M3 = {3, 0x1p-6F, E4M3_MAX, 0x80};

// The nearest code, ties to even. Larger magnitudes get the largest.
static unsigned nearest_magnitude(SmallFloat type, float value) {
    float magnitude = fabsf(value) < type.largest ? fabsf(value) : type.largest;
    if (magnitude < type.smallest_normal) {
        return (unsigned)rintf(magnitude / type.smallest_normal *
                               (float)(1U << type.mantissa_bits));
    }
    unsigned dropped = 23 - type.mantissa_bits;
    uint32_t bits = f32_to_bits(magnitude) - f32_to_bits(type.smallest_normal / 2);
    return (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

// The smallest power of two that is at least `scale`.
static unsigned covering_power(float scale) {
    return (f32_to_bits(scale) + 0x7FFFFF) >> 23;
}

// MLX computes in the weights' type, which shows where an F16 scale is subnormal.
static float rounded_to(ScalarType type, float value) {
    float stored;
    scalar_store(type, &stored, 0, value);
    return scalar_load(type, &stored, 0);
}

uint8_t float_mode_quantize(Encoding encoding, ScalarType type, const float *values,
                            uint8_t *packed) {
    WeightFormat format = mode_format(encoding);
    SmallFloat element = format.bits == 8 ? E4M3 : E2M1;
    float largest = 0;
    for (size_t i = 0; i < format.group; i++) {
        largest = fabsf(values[i]) > largest ? fabsf(values[i]) : largest;
    }
    bool e4m3_scale = encoding == ENCODING_NVFP4;
    float wanted = rounded_to(type, largest / element.largest);
    unsigned stored = e4m3_scale ? nearest_magnitude(E4M3, wanted) : covering_power(wanted);
    float scale = e4m3_scale ? e4m3_to_f32(stored) : wanted > 0 ? e8m0_to_f32(stored) : 1;

    memset(packed, 0, format.group * format.bits / 8);
    for (size_t i = 0; i < format.group; i++) {
        float scaled = scale > 0 ? rounded_to(type, values[i] / scale) : 0;
        // MLX keeps the sign of a negative zero at 8 bits only.
        bool negative = format.bits == 8 ? signbit(scaled) != 0 : scaled < 0;
        unsigned code = nearest_magnitude(element, scaled) | (negative ? element.sign : 0);
        packed[i * format.bits / 8] |= (uint8_t)(code << i * format.bits % 8);
    }
    return (uint8_t)stored;
}
