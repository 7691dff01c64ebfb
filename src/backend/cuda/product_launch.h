// Chooses a kernel and a grid for a product. The choice changes no bit.
#pragma once

#include "backend/cuda/matrices.h"

static inline bool matrix_is_exact(const Matrix *matrix) {
    return matrix->format.encoding == ENCODING_FLOAT && matrix->format.scalar == SCALAR_F32;
}

// All of a task's matrices have the same columns.
void product_add_matrix(Cuda *cuda, ProductTask *task, const Matrix *matrix, void *out);

// The task has its matrices, input, tokens and what happens to its results, and with experts its
// groups. What this carves is free again after the launch.
void product_launch(Carver scratch, ProductTask *task, bool exact);
