// What the towers' kernels are given, and the scalar steps that they share.
#pragma once

#include "backend/cpu/product_kernels.h"

// The online softmax takes so many keys at a time.
#define KEYS_A_BLOCK ((size_t)96)

_Static_assert(KEYS_A_BLOCK *STRIP * sizeof(float) <= STAGE_SIZE, "their scores fit the stage");

// 64 queries of one head, and all of its keys. A lane is a query, so nothing is summed across
// lanes, and neither a head of 72 nor any number of keys needs padding or a mask.
typedef struct {
    const float *queries; // [head size][STRIP], scaled so that scores are in units of log2.
    const float *keys;    // [count][head size]
    const float *values;  // The same.
    size_t head_size;
    size_t count;
    float *results; // [head size][STRIP]
} QueryStrip;
