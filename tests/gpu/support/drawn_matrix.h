// Random matrices in every format of a checkpoint, with the numbers that they stand for.
#pragma once

#include "gpu/support/side.h"

// Affine at six widths, three groups and three types of scale; three other modes; three floats.
#define FORMAT_COUNT ((size_t)60)
WeightFormat format_at(size_t index);
// Affine, 4 bits, groups of 64, BF16 scales.
WeightFormat common_format(void);

// All in host memory.
typedef struct {
    Matrix shape; // With its bias, and without data.
    StoredRows stored;
    float *values; // [rows][columns]
} DrawnMatrix;

// Weights are of the order of 1 / sqrt(columns). `owner` keeps the memory.
DrawnMatrix draw_matrix(Side *owner, Random *random, WeightFormat format, size_t rows,
                        size_t columns, bool with_bias);
// Fills `placed`'s data, in two runs of rows if there are enough.
void load_drawn_matrix(Side *side, const Matrix *placed, const DrawnMatrix *drawn);
