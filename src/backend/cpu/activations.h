// A product's input, encoded for the weights that it will meet.
#pragma once

#include "backend/cpu/device.h"

typedef struct {
    ActivationKind kind;
    size_t rows;
    size_t columns;
    void *data; // [rows][columns] floats, or [chunk][rows] Chunks.
} Activations;

static inline bool activations_are_floats(ActivationKind kind) {
    return kind == ACTIVATIONS_FLOAT || kind == ACTIVATIONS_ROUNDED;
}

ActivationKind activation_kind(const Matrix *matrix);
size_t activations_row_size(ActivationKind kind, size_t columns);

// Writes `count` numbers of one row, from `column` on. Both are multiples of the kind's block.
void activations_write(const Kernels *kernels, const Activations *activations, size_t row,
                       size_t column, const float *values, size_t count);

// The input as each of `matrices` wants it, indexed by kind. Each kind is encoded once.
void activations_encode(Cpu *cpu, const Input *input, const Matrix *const *matrices, size_t count,
                        Activations encoded[ACTIVATION_KINDS]);
void activations_rehearse(Cpu *cpu, const Input *input, const Matrix *matrix);
