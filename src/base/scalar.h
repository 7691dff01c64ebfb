// The floating-point types of checkpoints, and exact conversions between them.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

// Marks a function that CUDA kernels call too.
#ifdef __CUDACC__
#define ALSO_ON_GPU __host__ __device__
#else
#define ALSO_ON_GPU
#endif

typedef enum {
    SCALAR_F32,
    SCALAR_F16,
    SCALAR_BF16,
} ScalarType;

#define F16_MAX 65504.0F

static inline ALSO_ON_GPU size_t scalar_size(ScalarType type) {
    return type == SCALAR_F32 ? 4 : 2;
}

static inline ALSO_ON_GPU uint32_t f32_to_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline ALSO_ON_GPU float f32_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline ALSO_ON_GPU float bf16_to_f32(uint16_t half) {
    return f32_from_bits((uint32_t)half << 16);
}

// Narrowing rounds to nearest, ties to even.
static inline uint16_t f32_to_bf16(float value) {
    uint32_t bits = f32_to_bits(value);
    if ((bits & 0x7FFFFFFF) > 0x7F800000) {
        return (uint16_t)(bits >> 16 | 0x40);
    }
    return (uint16_t)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

static inline ALSO_ON_GPU float f16_to_f32(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16;
    uint32_t magnitude = half & 0x7FFF;
    if (magnitude < 0x0400) {
        return f32_from_bits(sign | f32_to_bits((float)magnitude * 0x1p-24F));
    }
    uint32_t exponent_shift = magnitude >= 0x7C00 ? 255 - 31 : 127 - 15;
    return f32_from_bits(sign | ((magnitude << 13) + (exponent_shift << 23)));
}

static inline uint16_t f32_to_f16(float value) {
    uint32_t sign = f32_to_bits(value) >> 16 & 0x8000;
    uint32_t magnitude = f32_to_bits(value) & 0x7FFFFFFF;
    if (magnitude >= f32_to_bits(65536.0F)) {
        return (uint16_t)(sign | (magnitude > 0x7F800000 ? 0x7E00 : 0x7C00));
    }
    if (magnitude < f32_to_bits(0x1p-14F)) {
        // The last bit of 0.5 is worth 2^-24, so the addition rounds to a subnormal's step.
        return (uint16_t)(sign | (f32_to_bits(f32_from_bits(magnitude) + 0.5F) & 0x7FF));
    }
    uint32_t rounded = magnitude + 0xFFF + (magnitude >> 13 & 1);
    return (uint16_t)(sign | (rounded - ((127U - 15U) << 23)) >> 13);
}

// Element `index` of an array of `type`, which need not be aligned.
static inline ALSO_ON_GPU float scalar_load(ScalarType type, const void *array, size_t index) {
    if (type == SCALAR_F32) {
        float value;
        memcpy(&value, (const char *)array + index * sizeof value, sizeof value);
        return value;
    }
    uint16_t half;
    memcpy(&half, (const char *)array + index * sizeof half, sizeof half);
    return type == SCALAR_F16 ? f16_to_f32(half) : bf16_to_f32(half);
}

static inline void scalar_store(ScalarType type, void *array, size_t index, float value) {
    if (type == SCALAR_F32) {
        memcpy((char *)array + index * sizeof value, &value, sizeof value);
        return;
    }
    uint16_t half = type == SCALAR_F16 ? f32_to_f16(value) : f32_to_bf16(value);
    memcpy((char *)array + index * sizeof half, &half, sizeof half);
}
