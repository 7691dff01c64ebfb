// The kernels for AVX-512 without VNNI, whose byte products are summed in 16 bits.
#include "backend/cpu/avx512/vector.h"

#define DOT_TAKES_BYTES false
#define DOT_TILE_ROWS 6
#define DOT_TILE_VECTORS 12

INLINE Ints dot_begin(Ints totals) {
    (void)totals;
    return ints_all(0);
}

INLINE Ints dot_add(Ints sums, Ints codes, Ints inputs) {
    sums = _mm512_add_epi16(sums, _mm512_maddubs_epi16(codes, inputs));
    PIN(sums);
    return sums;
}

INLINE Ints dot_end(Ints totals, Ints sums, int16_t factor) {
    return ints_add(totals, _mm512_madd_epi16(sums, _mm512_set1_epi16(factor)));
}

#include "backend/cpu/simd/kernels.h"

const Kernels KERNELS_AVX512 = KERNEL_TABLE("avx512");
