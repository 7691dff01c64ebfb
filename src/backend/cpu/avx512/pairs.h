// Pairs of BF16 numbers in AVX-512. simd/pair_product.h describes the functions.
#pragma once

#include "backend/cpu/avx512/vector.h"

// Half number `first + lane * step` of two vectors goes above the one that is `gap` further on.
INLINE Ints pick_pairs(Ints a, Ints b, int first, int step, int gap) {
    Ints lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    Ints picks = ints_add(_mm512_mullo_epi32(lanes, ints_all(step * 0x10001)),
                          ints_all(first * 0x10001 + gap));
    return _mm512_permutex2var_epi16(a, picks, b);
}

INLINE void pairs_zip(Ints pairs[2], const uint16_t *firsts, const uint16_t *seconds) {
    Ints a = _mm512_loadu_si512(firsts);
    Ints b = _mm512_loadu_si512(seconds);
    pairs[0] = pick_pairs(a, b, 0, 1, 32);
    pairs[1] = pick_pairs(a, b, 16, 1, 32);
}

INLINE Ints pairs_load(const float *from) {
    return pick_pairs(_mm512_loadu_si512(from), _mm512_loadu_si512(from + 16), 1, 4, 2);
}

INLINE Floats pairs_fma(Ints a, Ints b, Floats sums) {
#ifdef EMULATED_VECTORS
    Ints upper = ints_all(-0x10000);
    sums = floats_fma(floats_from_bits(ints_and(a, upper)), floats_from_bits(ints_and(b, upper)),
                      sums);
    return floats_fma(floats_from_bits(ints_shift_left(a, 16)),
                      floats_from_bits(ints_shift_left(b, 16)), sums);
#else
    // Spelled out, so that the compiler can use the extension nowhere else in the file.
    __asm__ volatile("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
#endif
}
