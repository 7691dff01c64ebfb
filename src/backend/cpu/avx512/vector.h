// Vectors of 16 lanes in AVX-512. simd/kernels.h describes the functions.
#pragma once

#include "backend/cpu/avx2/lanes8.h"
#include "backend/cpu/avx2/loads.h"

typedef __m512 Floats;
typedef __m512i Ints;

// Of 32 registers, 24 hold sums.
#define FLOAT_TILE_VECTORS 24

INLINE Floats floats_load(const float *from) {
    return _mm512_loadu_ps(from);
}

INLINE void floats_store(float *to, Floats v) {
    _mm512_storeu_ps(to, v);
}

INLINE Floats floats_all(float value) {
    return _mm512_set1_ps(value);
}

INLINE Floats floats_load_f16(const uint16_t *from) {
    return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)from));
}

INLINE Floats floats_load_bf16(const uint16_t *from) {
    __m512i wide = _mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)from));
    return _mm512_castsi512_ps(_mm512_slli_epi32(wide, 16));
}

INLINE Floats floats_load_int8(const int8_t *from) {
    return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)from)));
}

INLINE Floats floats_load_e4m3(const uint8_t *from) {
    return _mm512_cvtph_ps(e4m3_as_f16(from));
}

INLINE void floats_store_f16(uint16_t *to, Floats v) {
    _mm256_storeu_si256((__m256i *)to, _mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

INLINE Floats floats_add(Floats a, Floats b) {
    return _mm512_add_ps(a, b);
}

INLINE Floats floats_subtract(Floats a, Floats b) {
    return _mm512_sub_ps(a, b);
}

INLINE Floats floats_multiply(Floats a, Floats b) {
    return _mm512_mul_ps(a, b);
}

INLINE Floats floats_divide(Floats a, Floats b) {
    return _mm512_div_ps(a, b);
}

INLINE Floats floats_larger(Floats a, Floats b) {
    return _mm512_max_ps(a, b);
}

INLINE Floats floats_smaller(Floats a, Floats b) {
    return _mm512_min_ps(a, b);
}

INLINE Floats floats_fma(Floats a, Floats b, Floats c) {
    return _mm512_fmadd_ps(a, b, c);
}

INLINE Floats floats_keep_first(Floats v, int count, Floats others) {
    __m512i lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    return _mm512_mask_mov_ps(others, _mm512_cmpgt_epi32_mask(_mm512_set1_epi32(count), lanes), v);
}

INLINE float floats_sum(Floats v) {
    return sum_of_8(_mm256_add_ps(_mm512_castps512_ps256(v), _mm512_extractf32x8_ps(v, 1)));
}

INLINE float floats_largest(Floats v) {
    return largest_of_8(_mm256_max_ps(_mm512_castps512_ps256(v), _mm512_extractf32x8_ps(v, 1)));
}

INLINE Ints floats_to_bits(Floats v) {
    return _mm512_castps_si512(v);
}

INLINE Floats floats_from_bits(Ints v) {
    return _mm512_castsi512_ps(v);
}

INLINE Ints ints_load(const void *from) {
    return _mm512_loadu_si512(from);
}

INLINE Ints ints_load_bytes(const uint8_t *from) {
    return _mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)from));
}

INLINE Ints ints_load_quarters(const uint8_t *from, size_t stride) {
    return _mm512_inserti64x4(_mm512_castsi256_si512(load_two_quarters(from, stride)),
                              load_two_quarters(from + 2 * stride, stride), 1);
}

INLINE void ints_store(void *to, Ints v) {
    _mm512_storeu_si512(to, v);
}

INLINE void ints_store_int8(int8_t *to, Ints v) {
    _mm_storeu_si128((__m128i *)to, _mm512_cvtepi32_epi8(v));
}

INLINE void ints_store_low_halves(void *to, Ints v) {
    _mm256_storeu_si256(to, _mm512_cvtepi32_epi16(v));
}

INLINE Ints ints_pinned(Ints v) {
    PIN(v);
    return v;
}

INLINE Ints ints_all(int32_t value) {
    return _mm512_set1_epi32(value);
}

INLINE Ints ints_add(Ints a, Ints b) {
    return _mm512_add_epi32(a, b);
}

INLINE Ints ints_and(Ints a, Ints b) {
    return _mm512_and_si512(a, b);
}

INLINE Ints ints_xor(Ints a, Ints b) {
    return _mm512_xor_si512(a, b);
}

INLINE Ints ints_larger(Ints a, Ints b) {
    return _mm512_max_epi32(a, b);
}

INLINE Ints ints_shift_left(Ints v, size_t bits) {
    return _mm512_slli_epi32(v, (unsigned)bits);
}

INLINE Ints ints_shift_right(Ints v, size_t bits) {
    return _mm512_srli_epi32(v, (unsigned)bits);
}

INLINE Ints ints_zip_low(Ints a, Ints b) {
    return _mm512_unpacklo_epi32(a, b);
}

INLINE Ints ints_zip_high(Ints a, Ints b) {
    return _mm512_unpackhi_epi32(a, b);
}

INLINE Ints ints_look_up(const uint8_t table[16], Ints bytes) {
    __m512i entries = _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)table));
    return _mm512_shuffle_epi8(entries, bytes);
}

INLINE int32_t ints_sum(Ints v) {
    __m256i high = _mm512_extracti64x4_epi64(v, 1);
    return integer_sum_of_8(_mm256_add_epi32(_mm512_castsi512_si256(v), high));
}

INLINE int32_t ints_largest(Ints v) {
    __m256i high = _mm512_extracti64x4_epi64(v, 1);
    return integer_largest_of_8(_mm256_max_epi32(_mm512_castsi512_si256(v), high));
}
