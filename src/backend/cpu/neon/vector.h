// Vectors of 16 lanes as four NEON registers. simd/kernels.h describes the functions.
#pragma once

#include <arm_neon.h>
#include <stdint.h>

#include "backend/cpu/simd/compiler.h"

// Not float32x4x4_t, which gcc keeps in adjacent registers, and so copies about.
typedef struct {
    float32x4_t q0, q1, q2, q3;
} Floats;

typedef struct {
    int32x4_t q0, q1, q2, q3;
} Ints;

// Of 32 registers, 24 hold sums.
#define FLOAT_TILE_VECTORS 6

// The quarters of a result, from those of the operands.
#define QUARTERS_1(f, a) f((a).q0), f((a).q1), f((a).q2), f((a).q3)
#define QUARTERS_2(f, a, b) \
    f((a).q0, (b).q0), f((a).q1, (b).q1), f((a).q2, (b).q2), f((a).q3, (b).q3)
#define QUARTERS_3(f, a, b, c)                                                       \
    f((a).q0, (b).q0, (c).q0), f((a).q1, (b).q1, (c).q1), f((a).q2, (b).q2, (c).q2), \
        f((a).q3, (b).q3, (c).q3)

INLINE int32x4_t load_quarter(const uint8_t *from) {
    return vreinterpretq_s32_u8(vld1q_u8(from));
}

INLINE Ints ints_load_quarters(const uint8_t *from, size_t stride) {
    return (Ints){load_quarter(from), load_quarter(from + stride), load_quarter(from + 2 * stride),
                  load_quarter(from + 3 * stride)};
}

INLINE Ints ints_load(const void *from) {
    return ints_load_quarters(from, sizeof(int32x4_t));
}

INLINE Ints ints_from_halves(int16x8_t low, int16x8_t high) {
    return (Ints){vmovl_s16(vget_low_s16(low)), vmovl_high_s16(low), vmovl_s16(vget_low_s16(high)),
                  vmovl_high_s16(high)};
}

INLINE Ints ints_load_bytes(const uint8_t *from) {
    uint8x16_t bytes = vld1q_u8(from);
    return ints_from_halves(vreinterpretq_s16_u16(vmovl_u8(vget_low_u8(bytes))),
                            vreinterpretq_s16_u16(vmovl_high_u8(bytes)));
}

INLINE void ints_store(void *to, Ints v) {
    uint8_t *bytes = to;
    vst1q_u8(bytes, vreinterpretq_u8_s32(v.q0));
    vst1q_u8(bytes + 16, vreinterpretq_u8_s32(v.q1));
    vst1q_u8(bytes + 32, vreinterpretq_u8_s32(v.q2));
    vst1q_u8(bytes + 48, vreinterpretq_u8_s32(v.q3));
}

INLINE int16x8_t saturate_to_halves(int32x4_t low, int32x4_t high) {
    return vqmovn_high_s32(vqmovn_s32(low), high);
}

INLINE void ints_store_int8(int8_t *to, Ints v) {
    int8x8_t low = vqmovn_s16(saturate_to_halves(v.q0, v.q1));
    vst1q_s8(to, vqmovn_high_s16(low, saturate_to_halves(v.q2, v.q3)));
}

INLINE uint8x16_t low_halves(int32x4_t low, int32x4_t high) {
    return vreinterpretq_u8_s16(vmovn_high_s32(vmovn_s32(low), high));
}

INLINE void ints_store_low_halves(void *to, Ints v) {
    vst1q_u8(to, low_halves(v.q0, v.q1));
    vst1q_u8((uint8_t *)to + 16, low_halves(v.q2, v.q3));
}

// With 32 registers, gcc has no urge to load a value twice.
INLINE Ints ints_pinned(Ints v) {
    return v;
}

INLINE Ints ints_all(int32_t value) {
    int32x4_t quarter = vdupq_n_s32(value);
    return (Ints){quarter, quarter, quarter, quarter};
}

INLINE Ints ints_add(Ints a, Ints b) {
    return (Ints){QUARTERS_2(vaddq_s32, a, b)};
}

INLINE Ints ints_and(Ints a, Ints b) {
    return (Ints){QUARTERS_2(vandq_s32, a, b)};
}

INLINE Ints ints_xor(Ints a, Ints b) {
    return (Ints){QUARTERS_2(veorq_s32, a, b)};
}

INLINE Ints ints_larger(Ints a, Ints b) {
    return (Ints){QUARTERS_2(vmaxq_s32, a, b)};
}

// The operators, unlike the intrinsics, take a count that becomes a constant only when inlined.
INLINE int32x4_t shift_left(int32x4_t v, int32x4_t bits) {
    return vreinterpretq_s32_u32(vreinterpretq_u32_s32(v) << vreinterpretq_u32_s32(bits));
}

INLINE int32x4_t shift_right(int32x4_t v, int32x4_t bits) {
    return vreinterpretq_s32_u32(vreinterpretq_u32_s32(v) >> vreinterpretq_u32_s32(bits));
}

INLINE Ints ints_shift_left(Ints v, size_t bits) {
    Ints counts = ints_all((int32_t)bits);
    return (Ints){QUARTERS_2(shift_left, v, counts)};
}

INLINE Ints ints_shift_right(Ints v, size_t bits) {
    Ints counts = ints_all((int32_t)bits);
    return (Ints){QUARTERS_2(shift_right, v, counts)};
}

INLINE Ints ints_zip_low(Ints a, Ints b) {
    return (Ints){QUARTERS_2(vzip1q_s32, a, b)};
}

INLINE Ints ints_zip_high(Ints a, Ints b) {
    return (Ints){QUARTERS_2(vzip2q_s32, a, b)};
}

INLINE int32x4_t look_up(uint8x16_t entries, int32x4_t bytes) {
    return vreinterpretq_s32_u8(vqtbl1q_u8(entries, vreinterpretq_u8_s32(bytes)));
}

INLINE Ints ints_look_up(const uint8_t table[16], Ints bytes) {
    uint8x16_t entries = vld1q_u8(table);
    return (Ints){look_up(entries, bytes.q0), look_up(entries, bytes.q1),
                  look_up(entries, bytes.q2), look_up(entries, bytes.q3)};
}

INLINE int32_t ints_sum(Ints v) {
    return vaddvq_s32(vaddq_s32(vaddq_s32(v.q0, v.q2), vaddq_s32(v.q1, v.q3)));
}

INLINE int32_t ints_largest(Ints v) {
    return vmaxvq_s32(vmaxq_s32(vmaxq_s32(v.q0, v.q2), vmaxq_s32(v.q1, v.q3)));
}

INLINE Ints floats_to_bits(Floats v) {
    return (Ints){QUARTERS_1(vreinterpretq_s32_f32, v)};
}

INLINE Floats floats_from_bits(Ints v) {
    return (Floats){QUARTERS_1(vreinterpretq_f32_s32, v)};
}

INLINE Floats floats_load(const float *from) {
    return (Floats){vld1q_f32(from), vld1q_f32(from + 4), vld1q_f32(from + 8),
                    vld1q_f32(from + 12)};
}

INLINE void floats_store(float *to, Floats v) {
    vst1q_f32(to, v.q0);
    vst1q_f32(to + 4, v.q1);
    vst1q_f32(to + 8, v.q2);
    vst1q_f32(to + 12, v.q3);
}

INLINE Floats floats_all(float value) {
    float32x4_t quarter = vdupq_n_f32(value);
    return (Floats){quarter, quarter, quarter, quarter};
}

INLINE Floats floats_from_f16(uint16x8_t low_bits, uint16x8_t high_bits) {
    float16x8_t low = vreinterpretq_f16_u16(low_bits);
    float16x8_t high = vreinterpretq_f16_u16(high_bits);
    return (Floats){vcvt_f32_f16(vget_low_f16(low)), vcvt_high_f32_f16(low),
                    vcvt_f32_f16(vget_low_f16(high)), vcvt_high_f32_f16(high)};
}

INLINE Floats floats_load_f16(const uint16_t *from) {
    return floats_from_f16(vld1q_u16(from), vld1q_u16(from + 8));
}

INLINE Floats floats_load_bf16(const uint16_t *from) {
    int16x8_t low = vreinterpretq_s16_u16(vld1q_u16(from));
    int16x8_t high = vreinterpretq_s16_u16(vld1q_u16(from + 8));
    return floats_from_bits((Ints){vshll_n_s16(vget_low_s16(low), 16), vshll_high_n_s16(low, 16),
                                   vshll_n_s16(vget_low_s16(high), 16),
                                   vshll_high_n_s16(high, 16)});
}

INLINE Floats floats_load_int8(const int8_t *from) {
    int8x16_t bytes = vld1q_s8(from);
    Ints wide = ints_from_halves(vmovl_s8(vget_low_s8(bytes)), vmovl_high_s8(bytes));
    return (Floats){QUARTERS_1(vcvtq_f32_s32, wide)};
}

// Moves the fields into F16s. The exponent's top bit is set only for NaN, whose seven ones carry
// into it. That bit first repeats the sign, so the sum differs from the sign if there was a carry.
INLINE uint16x8_t e4m3_as_f16(const uint8_t *from) {
    uint16x8_t shifted = vreinterpretq_u16_s16(vshll_n_s8(vreinterpret_s8_u8(vld1_u8(from)), 7));
    uint16x8_t sum = vaddq_u16(shifted, vdupq_n_u16(0x80));
    return veorq_u16(shifted, vandq_u16(sum, vdupq_n_u16(0x4000)));
}

INLINE Floats floats_load_e4m3(const uint8_t *from) {
    return floats_from_f16(e4m3_as_f16(from), e4m3_as_f16(from + 8));
}

INLINE void floats_store_f16(uint16_t *to, Floats v) {
    vst1q_u16(to, vreinterpretq_u16_f16(vcvt_high_f16_f32(vcvt_f16_f32(v.q0), v.q1)));
    vst1q_u16(to + 8, vreinterpretq_u16_f16(vcvt_high_f16_f32(vcvt_f16_f32(v.q2), v.q3)));
}

INLINE Floats floats_add(Floats a, Floats b) {
    return (Floats){QUARTERS_2(vaddq_f32, a, b)};
}

INLINE Floats floats_subtract(Floats a, Floats b) {
    return (Floats){QUARTERS_2(vsubq_f32, a, b)};
}

INLINE Floats floats_multiply(Floats a, Floats b) {
    return (Floats){QUARTERS_2(vmulq_f32, a, b)};
}

INLINE Floats floats_divide(Floats a, Floats b) {
    return (Floats){QUARTERS_2(vdivq_f32, a, b)};
}

// fmax and fmin treat NaN and the signs of zero otherwise than the portable kernels do.
INLINE float32x4_t larger_of_4(float32x4_t a, float32x4_t b) {
    return vbslq_f32(vcgtq_f32(a, b), a, b);
}

INLINE float32x4_t smaller_of_4(float32x4_t a, float32x4_t b) {
    return vbslq_f32(vcltq_f32(a, b), a, b);
}

INLINE Floats floats_larger(Floats a, Floats b) {
    return (Floats){QUARTERS_2(larger_of_4, a, b)};
}

INLINE Floats floats_smaller(Floats a, Floats b) {
    return (Floats){QUARTERS_2(smaller_of_4, a, b)};
}

INLINE Floats floats_fma(Floats a, Floats b, Floats c) {
    return (Floats){QUARTERS_3(vfmaq_f32, c, a, b)};
}

INLINE float32x4_t keep_first_of_4(float32x4_t v, int count, float32x4_t others) {
    int32x4_t lanes = {0, 1, 2, 3};
    return vbslq_f32(vcgtq_s32(vdupq_n_s32(count), lanes), v, others);
}

INLINE Floats floats_keep_first(Floats v, int count, Floats others) {
    return (Floats){
        keep_first_of_4(v.q0, count, others.q0), keep_first_of_4(v.q1, count - 4, others.q1),
        keep_first_of_4(v.q2, count - 8, others.q2), keep_first_of_4(v.q3, count - 12, others.q3)};
}

INLINE float floats_sum(Floats v) {
    float32x4_t four = vaddq_f32(vaddq_f32(v.q0, v.q2), vaddq_f32(v.q1, v.q3));
    return vpadds_f32(vadd_f32(vget_low_f32(four), vget_high_f32(four)));
}

INLINE float floats_largest(Floats v) {
    float32x4_t four = larger_of_4(larger_of_4(v.q0, v.q2), larger_of_4(v.q1, v.q3));
    float32x4_t two = larger_of_4(four, vextq_f32(four, four, 2));
    return vgetq_lane_f32(larger_of_4(two, vextq_f32(two, two, 1)), 0);
}
