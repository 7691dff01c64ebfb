// MLX's modes mxfp4, nvfp4 and mxfp8: w = element * scale, with one byte for each group's scale.
#pragma once

#include "backend/formats.h"

// Packs one group of finite values, as mode_format(encoding) describes it, and returns its scale.
// They are the bytes that MLX chooses on a CPU, for weights that were stored as `type`.
uint8_t float_mode_quantize(Encoding encoding, ScalarType type, const float *values,
                            uint8_t *packed);
