// One strip of a matrix times some rows of input, by the kernel that its format calls for.
#pragma once

#include "backend/cpu/activations.h"

// Consecutive rows of an input.
typedef struct {
    size_t first;
    size_t rows;
} Band;

static inline size_t strip_outputs(const Matrix *matrix, size_t strip) {
    return size_min(STRIP, matrix->rows - strip * STRIP);
}

// sums: [band.rows][STRIP]
void multiply_strip(const Cpu *cpu, size_t worker, const Matrix *matrix, size_t strip,
                    const Activations inputs[ACTIVATION_KINDS], Band band, float *sums);
