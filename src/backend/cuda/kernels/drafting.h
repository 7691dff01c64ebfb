// Kernels that only drafting heads use.
#pragma once

#include "backend/cuda/kernels/rows.h"

typedef struct {
    const float *from;
    float *to;
} DeviceMove;

// A block a move. The norm is as in NormedRows.
typedef struct {
    const DeviceMove *moves;
    const float *weight;
    float epsilon;
    uint32_t width;
} RowMoveTask;

// A block for each cluster, across, of each row, down.
typedef struct {
    const float *scores; // [rows][clusters]
    const float *tokens; // [clusters][size]
    float *logits;       // [rows][clusters * size]
    uint32_t size;
    uint32_t chosen;
} MaskTask;

#define DRAFTING_KERNELS(X)   \
    X(move_rows, RowMoveTask) \
    X(mask_clusters, MaskTask)
