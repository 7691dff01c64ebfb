// The kernels for AVX-512 with VNNI, which sums byte products straight into 32 bits. A processor
// that also has BF16 differs only in its float product.
#include "backend/cpu/avx512/vector.h"

#define DOT_TAKES_BYTES true
#define DOT_TILE_ROWS 6
#define DOT_TILE_VECTORS 24

INLINE Ints dot_begin(Ints totals) {
    return totals;
}

INLINE Ints dot_add(Ints sums, Ints codes, Ints inputs) {
#ifdef __AVX512VNNI__
    // With the intrinsic, gcc 12 copies each sum to another register and back.
    __asm__ volatile("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(codes), "v"(inputs));
    return sums;
#else
    return _mm512_dpbusd_epi32(sums, codes, inputs); // The tests' emulation.
#endif
}

INLINE Ints dot_end(Ints totals, Ints sums, int16_t factor) {
    (void)totals;
    (void)factor;
    return sums;
}

#include "backend/cpu/avx512/pairs.h"
#include "backend/cpu/simd/kernels.h"
#include "backend/cpu/simd/pair_product.h"

const Kernels KERNELS_AVX512_VNNI = KERNEL_TABLE("avx512-vnni");
const Kernels KERNELS_AVX512_BF16 =
    KERNEL_TABLE_WITH("avx512-bf16", multiply_float_in_pairs, probe_pairs);
