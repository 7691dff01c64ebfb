// The warp-wide instructions of tensor cores, as `Combine` functions. Read both as C and as C++.
#pragma once

#include "gpu/emulator/threads.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    const void *row;
    uint32_t *out; // [4]
} MatrixLoad;

Combine combine_matrices;
Combine combine_matrices_transposed;

typedef struct {
    void *sums; // [4]
    const uint32_t *a;
    uint32_t b[2];
} MatrixProduct;

// Each sum takes its terms in one order, whatever its place in the tile.
Combine combine_mma_bf16;
Combine combine_mma_f16;
Combine combine_mma_u8_s8;

#ifdef __cplusplus
}
#endif
