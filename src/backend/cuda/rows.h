// Prepares rows for products.
#pragma once

#include "backend/cuda/device.h"

// Norms the rows into `out`, [rows][stride], as F32 if `exact` and else as BF16.
void cuda_encode_rows(Cuda *cuda, const Input *input, size_t width, void *out, size_t stride,
                      bool exact);
