// Kernels that take each row by itself.
#pragma once

#include "backend/cuda/kernels/device_row.h"

#define ROW_THREADS 256

// A row's values, times `weight`, over their root mean square. An `epsilon` of 0 leaves them alone.
typedef struct {
    const float *values; // [rows][width]
    const float *weight; // May be NULL.
    float epsilon;
    uint32_t width;
} NormedRows;

// A block a row. Writes the input of a product, padded with zeros.
typedef struct {
    NormedRows input;
    void *out; // [rows][stride]
    uint32_t stride;
    uint32_t exact; // F32, not BF16.
} EncodeTask;

// A block a row. As RowSum.
typedef struct {
    NormedRows term;
    float *out;
    const float *gates;
    const float *scalar;
    float factor;
    uint32_t accumulate;
} SumTask;

// A thread a column.
typedef struct {
    float *values;
    const uint32_t *kept;
    uint32_t width;
    uint32_t count;
} KeepTask;

#define ROW_KERNELS(X)         \
    X(encode_rows, EncodeTask) \
    X(sum_rows, SumTask)       \
    X(keep_rows, KeepTask)
