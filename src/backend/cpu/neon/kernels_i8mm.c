// The kernels for NEON with i8mm, whose dot products take unsigned codes, and whose matrix products
// do the work of two dot products.
#include "backend/cpu/neon/vector.h"

#define DOT_TAKES_BYTES true
#define DOT_TAKES_ROW_PAIRS
#define DOT_TILE_ROWS 6
#define DOT_TILE_VECTORS 6

INLINE Ints dot_begin(Ints totals) {
    return totals;
}

INLINE int32x4_t dot_add_4(int32x4_t sums, int32x4_t codes, int32x4_t inputs) {
    return vusdotq_s32(sums, vreinterpretq_u8_s32(codes), vreinterpretq_s8_s32(inputs));
}

INLINE Ints dot_add(Ints sums, Ints codes, Ints inputs) {
    return (Ints){QUARTERS_3(dot_add_4, sums, codes, inputs)};
}

INLINE Ints dot_end(Ints totals, Ints sums, int16_t factor) {
    (void)totals;
    (void)factor;
    return sums;
}

INLINE int32x4_t add_2_by_2(int32x4_t sums, int32x4_t codes, int8x16_t inputs) {
    return vusmmlaq_s32(sums, vreinterpretq_u8_s32(codes), inputs);
}

INLINE Ints dot_add_row_pair(Ints sums, Ints codes, const int8_t *first, const int8_t *second) {
    int8x16_t inputs = vcombine_s8(vld1_s8(first), vld1_s8(second));
    return (Ints){add_2_by_2(sums.q0, codes.q0, inputs), add_2_by_2(sums.q1, codes.q1, inputs),
                  add_2_by_2(sums.q2, codes.q2, inputs), add_2_by_2(sums.q3, codes.q3, inputs)};
}

INLINE Ints ints_unzip_even(Ints a, Ints b) {
    return (Ints){QUARTERS_2(vuzp1q_s32, a, b)};
}

INLINE Ints ints_unzip_odd(Ints a, Ints b) {
    return (Ints){QUARTERS_2(vuzp2q_s32, a, b)};
}

#include "backend/cpu/simd/kernels.h"

const Kernels KERNELS_NEON_I8MM = KERNEL_TABLE("neon-i8mm");
