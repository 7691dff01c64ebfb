// The kernels for AVX2, whose byte products are summed in 16 bits.
#include "backend/cpu/avx2/vector.h"

#define DOT_TAKES_BYTES false
#define DOT_TILE_ROWS 4
#define DOT_TILE_VECTORS 4

INLINE Ints dot_begin(Ints totals) {
    (void)totals;
    return ints_all(0);
}

INLINE Ints dot_add(Ints sums, Ints codes, Ints inputs) {
    sums.low = _mm256_add_epi16(sums.low, _mm256_maddubs_epi16(codes.low, inputs.low));
    sums.high = _mm256_add_epi16(sums.high, _mm256_maddubs_epi16(codes.high, inputs.high));
    PIN(sums.low);
    PIN(sums.high);
    return sums;
}

INLINE Ints dot_end(Ints totals, Ints sums, int16_t factor) {
    __m256i factors = _mm256_set1_epi16(factor);
    Ints wide = {_mm256_madd_epi16(sums.low, factors), _mm256_madd_epi16(sums.high, factors)};
    return ints_add(totals, wide);
}

#include "backend/cpu/simd/kernels.h"

const Kernels KERNELS_AVX2 = KERNEL_TABLE("avx2");
