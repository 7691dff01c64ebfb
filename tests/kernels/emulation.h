// AVX-512 on a processor that has only AVX2: SIMDe, and what its version 0.7.4 lacks.
// The build puts this before the AVX-512 kernels' own source.
#pragma once

#include <immintrin.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#define EMULATED_VECTORS

static inline __m512 emulated_cvtph_ps(__m256i halves) {
    __m256 parts[2] = {_mm256_cvtph_ps(_mm256_castsi256_si128(halves)),
                       _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1))};
    return _mm512_loadu_ps(parts);
}

static inline __m256 emulated_extractf32x8_ps(__m512 v, int half) {
    __m256 parts[2];
    _mm512_storeu_ps(parts, v);
    return parts[half];
}

static inline __m256i emulated_cvtps_ph(__m512 v) {
    return _mm256_setr_m128i(
        _mm256_cvtps_ph(emulated_extractf32x8_ps(v, 0), _MM_FROUND_TO_NEAREST_INT),
        _mm256_cvtps_ph(emulated_extractf32x8_ps(v, 1), _MM_FROUND_TO_NEAREST_INT));
}

static inline __m512i emulated_cvtepu16_epi32(__m256i words) {
    __m256i parts[2] = {_mm256_cvtepu16_epi32(_mm256_castsi256_si128(words)),
                        _mm256_cvtepu16_epi32(_mm256_extracti128_si256(words, 1))};
    return _mm512_loadu_si512(parts);
}

static inline __m128i emulated_cvtepi32_epi8(__m512i v) {
    int32_t lanes[16];
    int8_t bytes[16];
    _mm512_storeu_si512(lanes, v);
    for (size_t i = 0; i < 16; i++) {
        bytes[i] = (int8_t)lanes[i];
    }
    return _mm_loadu_si128((const __m128i *)bytes);
}

static inline __m512i emulated_cvtepu8_epi32(__m128i bytes) {
    return emulated_cvtepu16_epi32(_mm256_cvtepu8_epi16(bytes));
}

static inline __m512i emulated_cvtepi8_epi32(__m128i bytes) {
    __m256i parts[2] = {_mm256_cvtepi8_epi32(bytes),
                        _mm256_cvtepi8_epi32(_mm_unpackhi_epi64(bytes, bytes))};
    return _mm512_loadu_si512(parts);
}

static inline __m512 emulated_cvtepi32_ps(__m512i v) {
    __m256i halves[2];
    _mm512_storeu_si512(halves, v);
    __m256 parts[2] = {_mm256_cvtepi32_ps(halves[0]), _mm256_cvtepi32_ps(halves[1])};
    return _mm512_loadu_ps(parts);
}

static inline __m256i emulated_cvtepi32_epi16(__m512i v) {
    int32_t lanes[16];
    int16_t halves[16];
    _mm512_storeu_si512(lanes, v);
    for (size_t i = 0; i < 16; i++) {
        halves[i] = (int16_t)lanes[i];
    }
    return _mm256_loadu_si256((const __m256i *)halves);
}

// NOLINTBEGIN(bugprone-reserved-identifier): these are the names being emulated.
#undef _mm512_cvtps_ph
#undef _mm512_madd_epi16
#undef _mm512_extractf32x8_ps
#define _mm512_madd_epi16 simde_mm512_madd_epi16 // Its alias has the wrong arguments.
#define _mm512_cvtph_ps emulated_cvtph_ps
#define _mm512_cvtps_ph(v, rounding) emulated_cvtps_ph(v)
#define _mm512_extractf32x8_ps emulated_extractf32x8_ps
#define _mm512_cvtepu16_epi32 emulated_cvtepu16_epi32
#define _mm512_cvtepi32_epi8 emulated_cvtepi32_epi8
#define _mm512_cvtepu8_epi32 emulated_cvtepu8_epi32
#define _mm512_cvtepi8_epi32 emulated_cvtepi8_epi32
#define _mm512_cvtepi32_ps emulated_cvtepi32_ps
#define _mm512_cvtepi32_epi16 emulated_cvtepi32_epi16
// NOLINTEND(bugprone-reserved-identifier)
