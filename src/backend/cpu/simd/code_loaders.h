// How each format's codes get into registers. This is all that the product loops know of a format.
//
// A run is 32 columns of a strip, read in 8 steps of 4 columns. Where the dot product cannot take
// whole bytes, wider codes are two planes of nibbles, and the high plane counts 16 times.
#pragma once

#include "backend/cpu/simd/tiles.h"

#define RUN_COLUMNS ((size_t)32)
#define STEP_COLUMNS ((size_t)4)
#define RUN_STEPS (RUN_COLUMNS / STEP_COLUMNS)
#define STEP_SIZE (STRIP * STEP_COLUMNS)

typedef enum {
    CODES_4_BIT,
    CODES_8_BIT,
    CODES_STAGED, // A byte a code, with each plane of a run after the other.
} CodeLayout;

INLINE size_t code_planes(size_t bits) {
    return bits > 4 && !DOT_TAKES_BYTES ? 2 : 1;
}

INLINE size_t run_size(CodeLayout layout, size_t planes) {
    return layout == CODES_4_BIT   ? RUN_STEPS * STEP_SIZE / 2
           : layout == CODES_8_BIT ? RUN_STEPS * STEP_SIZE
                                   : RUN_STEPS * STEP_SIZE * planes;
}

INLINE Ints nibbles(Ints bytes, size_t which) {
    return ints_and(which ? ints_shift_right(bytes, 4) : bytes, ints_all(0x0F0F0F0F));
}

// The codes of one step, for 16 lanes from `lane` on.
INLINE Ints load_codes(CodeLayout layout, const uint8_t *run, size_t plane, size_t step,
                       size_t lane) {
    const uint8_t *words = run + lane * STEP_COLUMNS;
    if (layout == CODES_STAGED) {
        return ints_load(words + (plane * RUN_STEPS + step) * STEP_SIZE);
    }
    if (layout == CODES_4_BIT) {
        return nibbles(ints_load(words + step / 2 * STEP_SIZE), step % 2);
    }
    Ints bytes = ints_load(words + step * STEP_SIZE);
    return DOT_TAKES_BYTES ? bytes : nibbles(bytes, plane);
}
