// MLX's affine format: each group of weights shares a scale and a bias, and w = scale * q + bias.
#pragma once

#include "base/scalar.h"

#define AFFINE_LARGEST_GROUP 128

typedef struct {
    size_t bits;
    size_t group_size;
} AffineFormat;

typedef struct {
    float scale;
    float bias;
} AffineGroup;

// Packs one group of finite values into group_size * bits / 8 bytes, choosing the codes, the scale
// and the bias that MLX does on a CPU.
AffineGroup affine_quantize(AffineFormat format, const float *values, uint8_t *packed);
