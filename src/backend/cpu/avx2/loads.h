// Loads of 256 bits that both vector widths on x86 build on.
#pragma once

#include <immintrin.h>
#include <stdint.h>

#include "backend/cpu/simd/compiler.h"

// Moves the fields of 16 bytes into F16s. The exponent's top bit is set only for NaN, whose seven
// ones carry into it.
INLINE __m256i e4m3_as_f16(const uint8_t *from) {
    __m256i shifted =
        _mm256_slli_epi16(_mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *)from)), 7);
    // That bit now repeats the sign, and in the sum it differs from the sign if there was a carry.
    __m256i sum = _mm256_add_epi16(shifted, _mm256_set1_epi16(0x80));
    return _mm256_xor_si256(shifted, _mm256_and_si256(sum, _mm256_set1_epi16(0x4000)));
}

INLINE __m256i load_two_quarters(const uint8_t *from, size_t stride) {
    return _mm256_loadu2_m128i((const __m128i *)(from + stride), (const __m128i *)from);
}
