// Where a strip of quantized weights keeps its codes, for the CPU and for GPU kernels that read it.
#pragma once

#include "base/scalar.h"

#define STRIP ((size_t)64)

// Integer products take a row's codes in steps of four columns, a byte each. Eight steps are a run,
// whose codes fill as many words as a code has bits.
#define STEP_COLUMNS ((size_t)4)
#define RUN_STEPS ((size_t)8)
#define RUN_COLUMNS (RUN_STEPS * STEP_COLUMNS)
#define CODE_WORD sizeof(uint32_t)
#define EACH_BYTE 0x01010101U

// A code is kept as a low field of 2, 4 or 8 bits, and a high field of any bits left over, so that
// no field straddles a byte. Byte i of a word serves column i of each of its steps, and a shift and
// a mask give a step's field. A run has its words of low fields first.
typedef struct {
    size_t word; // Of the run.
    unsigned shift;
    unsigned bits;
} CodeField;

static inline ALSO_ON_GPU CodeField low_field(size_t bits, size_t step) {
    unsigned width = bits == 8 ? 8 : bits >= 4 ? 4 : 2;
    return (CodeField){step * width / 8, (unsigned)(step * width % 8), width};
}

static inline ALSO_ON_GPU CodeField high_field(size_t bits, size_t step) {
    unsigned low = low_field(bits, step).bits;
    unsigned width = (unsigned)bits - low;
    return (CodeField){low + step * width / 8, (unsigned)(step * width % 8), width};
}

static inline ALSO_ON_GPU uint32_t field_mask(CodeField field) {
    return ((1U << field.bits) - 1) * EACH_BYTE;
}

// Twice an E2M1 element is an integer, and with this added it is an unsigned code. The 4-bit float
// modes are thereby affine, with a scale half of the stored one and a bias that undoes the
// addition.
#define E2M1_ZERO_CODE 12
#define E2M1_SCALE_FACTOR 0.5F
#define E2M1_BIAS_FACTOR (-E2M1_SCALE_FACTOR * E2M1_ZERO_CODE)

static const uint8_t E2M1_CODES[16] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};
