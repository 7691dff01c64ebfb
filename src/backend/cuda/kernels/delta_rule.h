// Gated DeltaNet.
#pragma once

#include "backend/cuda/kernels/device_row.h"

#define DELTA_ANY_THREADS 256
#define DELTA_L2_EPSILON 1e-6F

// The adjacent rows of one sequence.
typedef struct {
    uint8_t *page;
    uint32_t first_row;
    uint32_t rows;
} DeltaRun;

// As DeltaRule and DeltaInputs.
typedef struct {
    const DeltaRun *runs;
    const float *convolution;
    const float *log_rates;
    const float *step_biases;
    const float *norm_weight;
    const float *mixed;
    const float *gates;
    const float *steps;
    const float *strengths;
    float *out;
    size_t page_offset;
    size_t head_size; // Of a value head's part of the state, in bytes.
    uint32_t key_heads;
    uint32_t value_heads;
    uint32_t key_size;
    uint32_t value_size;
    uint32_t taps;
    float norm_epsilon;
} DeltaTask;

#define DELTA_KERNELS(X) X(delta_any_shape, DeltaTask)
