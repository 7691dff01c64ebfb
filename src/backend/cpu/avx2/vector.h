// Vectors of 16 lanes as pairs of AVX2 registers. simd/kernels.h describes the functions.
#pragma once

#include "backend/cpu/avx2/lanes8.h"
#include "backend/cpu/avx2/loads.h"

typedef struct {
    __m256 low;
    __m256 high;
} Floats;

typedef struct {
    __m256i low;
    __m256i high;
} Ints;

// Of 16 registers, 12 hold sums.
#define FLOAT_TILE_VECTORS 6

INLINE Floats floats_load(const float *from) {
    return (Floats){_mm256_loadu_ps(from), _mm256_loadu_ps(from + 8)};
}

INLINE void floats_store(float *to, Floats v) {
    _mm256_storeu_ps(to, v.low);
    _mm256_storeu_ps(to + 8, v.high);
}

INLINE Floats floats_all(float value) {
    return (Floats){_mm256_set1_ps(value), _mm256_set1_ps(value)};
}

INLINE Floats floats_load_f16(const uint16_t *from) {
    const __m128i *halves = (const __m128i *)from;
    return (Floats){_mm256_cvtph_ps(_mm_loadu_si128(halves)),
                    _mm256_cvtph_ps(_mm_loadu_si128(halves + 1))};
}

INLINE __m256 load_8_bf16(const uint16_t *from) {
    __m256i wide = _mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)from));
    return _mm256_castsi256_ps(_mm256_slli_epi32(wide, 16));
}

INLINE Floats floats_load_bf16(const uint16_t *from) {
    return (Floats){load_8_bf16(from), load_8_bf16(from + 8)};
}

INLINE __m256 load_8_int8(const int8_t *from) {
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)from)));
}

INLINE Floats floats_load_int8(const int8_t *from) {
    return (Floats){load_8_int8(from), load_8_int8(from + 8)};
}

INLINE Floats floats_load_e4m3(const uint8_t *from) {
    __m256i halves = e4m3_as_f16(from);
    return (Floats){_mm256_cvtph_ps(_mm256_castsi256_si128(halves)),
                    _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1))};
}

INLINE void floats_store_f16(uint16_t *to, Floats v) {
    _mm_storeu_si128((__m128i *)to, _mm256_cvtps_ph(v.low, _MM_FROUND_TO_NEAREST_INT));
    _mm_storeu_si128((__m128i *)to + 1, _mm256_cvtps_ph(v.high, _MM_FROUND_TO_NEAREST_INT));
}

INLINE Floats floats_add(Floats a, Floats b) {
    return (Floats){_mm256_add_ps(a.low, b.low), _mm256_add_ps(a.high, b.high)};
}

INLINE Floats floats_subtract(Floats a, Floats b) {
    return (Floats){_mm256_sub_ps(a.low, b.low), _mm256_sub_ps(a.high, b.high)};
}

INLINE Floats floats_multiply(Floats a, Floats b) {
    return (Floats){_mm256_mul_ps(a.low, b.low), _mm256_mul_ps(a.high, b.high)};
}

INLINE Floats floats_divide(Floats a, Floats b) {
    return (Floats){_mm256_div_ps(a.low, b.low), _mm256_div_ps(a.high, b.high)};
}

INLINE Floats floats_larger(Floats a, Floats b) {
    return (Floats){_mm256_max_ps(a.low, b.low), _mm256_max_ps(a.high, b.high)};
}

INLINE Floats floats_smaller(Floats a, Floats b) {
    return (Floats){_mm256_min_ps(a.low, b.low), _mm256_min_ps(a.high, b.high)};
}

INLINE Floats floats_fma(Floats a, Floats b, Floats c) {
    return (Floats){_mm256_fmadd_ps(a.low, b.low, c.low), _mm256_fmadd_ps(a.high, b.high, c.high)};
}

INLINE __m256 keep_first_of_8(__m256 v, int count, __m256 others) {
    __m256i lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
    __m256i kept = _mm256_cmpgt_epi32(_mm256_set1_epi32(count), lanes);
    return _mm256_blendv_ps(others, v, _mm256_castsi256_ps(kept));
}

INLINE Floats floats_keep_first(Floats v, int count, Floats others) {
    return (Floats){keep_first_of_8(v.low, count, others.low),
                    keep_first_of_8(v.high, count - 8, others.high)};
}

INLINE float floats_sum(Floats v) {
    return sum_of_8(_mm256_add_ps(v.low, v.high));
}

INLINE float floats_largest(Floats v) {
    return largest_of_8(_mm256_max_ps(v.low, v.high));
}

INLINE Ints floats_to_bits(Floats v) {
    return (Ints){_mm256_castps_si256(v.low), _mm256_castps_si256(v.high)};
}

INLINE Floats floats_from_bits(Ints v) {
    return (Floats){_mm256_castsi256_ps(v.low), _mm256_castsi256_ps(v.high)};
}

INLINE Ints ints_load(const void *from) {
    const __m256i *halves = from;
    return (Ints){_mm256_loadu_si256(halves), _mm256_loadu_si256(halves + 1)};
}

INLINE Ints ints_load_bytes(const uint8_t *from) {
    return (Ints){_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)from)),
                  _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)(from + 8)))};
}

INLINE Ints ints_load_quarters(const uint8_t *from, size_t stride) {
    return (Ints){load_two_quarters(from, stride), load_two_quarters(from + 2 * stride, stride)};
}

INLINE void ints_store(void *to, Ints v) {
    __m256i *halves = to;
    _mm256_storeu_si256(halves, v.low);
    _mm256_storeu_si256(halves + 1, v.high);
}

INLINE void ints_store_int8(int8_t *to, Ints v) {
    __m256i words = _mm256_permute4x64_epi64(_mm256_packs_epi32(v.low, v.high), 0xD8);
    __m128i high = _mm256_extracti128_si256(words, 1);
    _mm_storeu_si128((__m128i *)to, _mm_packs_epi16(_mm256_castsi256_si128(words), high));
}

INLINE void ints_store_low_halves(void *to, Ints v) {
    __m256i mask = _mm256_set1_epi32(0xFFFF);
    __m256i halves =
        _mm256_packus_epi32(_mm256_and_si256(v.low, mask), _mm256_and_si256(v.high, mask));
    _mm256_storeu_si256(to, _mm256_permute4x64_epi64(halves, 0xD8));
}

INLINE Ints ints_pinned(Ints v) {
    PIN(v.low);
    PIN(v.high);
    return v;
}

INLINE Ints ints_all(int32_t value) {
    return (Ints){_mm256_set1_epi32(value), _mm256_set1_epi32(value)};
}

INLINE Ints ints_add(Ints a, Ints b) {
    return (Ints){_mm256_add_epi32(a.low, b.low), _mm256_add_epi32(a.high, b.high)};
}

INLINE Ints ints_and(Ints a, Ints b) {
    return (Ints){_mm256_and_si256(a.low, b.low), _mm256_and_si256(a.high, b.high)};
}

INLINE Ints ints_xor(Ints a, Ints b) {
    return (Ints){_mm256_xor_si256(a.low, b.low), _mm256_xor_si256(a.high, b.high)};
}

INLINE Ints ints_larger(Ints a, Ints b) {
    return (Ints){_mm256_max_epi32(a.low, b.low), _mm256_max_epi32(a.high, b.high)};
}

INLINE Ints ints_shift_left(Ints v, size_t bits) {
    return (Ints){_mm256_slli_epi32(v.low, (int)bits), _mm256_slli_epi32(v.high, (int)bits)};
}

INLINE Ints ints_shift_right(Ints v, size_t bits) {
    return (Ints){_mm256_srli_epi32(v.low, (int)bits), _mm256_srli_epi32(v.high, (int)bits)};
}

INLINE Ints ints_zip_low(Ints a, Ints b) {
    return (Ints){_mm256_unpacklo_epi32(a.low, b.low), _mm256_unpacklo_epi32(a.high, b.high)};
}

INLINE Ints ints_zip_high(Ints a, Ints b) {
    return (Ints){_mm256_unpackhi_epi32(a.low, b.low), _mm256_unpackhi_epi32(a.high, b.high)};
}

INLINE Ints ints_look_up(const uint8_t table[16], Ints bytes) {
    __m256i entries = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table));
    return (Ints){_mm256_shuffle_epi8(entries, bytes.low),
                  _mm256_shuffle_epi8(entries, bytes.high)};
}

INLINE int32_t ints_sum(Ints v) {
    return integer_sum_of_8(_mm256_add_epi32(v.low, v.high));
}

INLINE int32_t ints_largest(Ints v) {
    return integer_largest_of_8(_mm256_max_epi32(v.low, v.high));
}
