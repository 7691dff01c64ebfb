// The kernels for NEON with dot products, which take signed bytes on both sides.
#include "backend/cpu/neon/vector.h"

#define DOT_TAKES_BYTES false
#define DOT_TILE_ROWS 6
#define DOT_TILE_VECTORS 6

INLINE Ints dot_begin(Ints totals) {
    (void)totals;
    return ints_all(0);
}

INLINE int32x4_t dot_add_4(int32x4_t sums, int32x4_t codes, int32x4_t inputs) {
    return vdotq_s32(sums, vreinterpretq_s8_s32(codes), vreinterpretq_s8_s32(inputs));
}

INLINE Ints dot_add(Ints sums, Ints codes, Ints inputs) {
    return (Ints){QUARTERS_3(dot_add_4, sums, codes, inputs)};
}

INLINE Ints dot_end(Ints totals, Ints sums, int16_t factor) {
    return ints_add(totals, ints_shift_left(sums, (size_t)__builtin_ctz((unsigned)factor)));
}

#include "backend/cpu/simd/kernels.h"

const Kernels KERNELS_NEON_DOT = KERNEL_TABLE("neon-dot");
