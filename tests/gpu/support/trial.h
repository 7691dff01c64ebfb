// A trial of an operation that multiplies tokens by matrices. It checks that
// - the results lie near the float64 ones,
// - a token gets the same bits in smaller batches, and from the general kernels, and
// - a batch leaves other tokens' results alone.
#pragma once

#include "gpu/support/estimates.h"

typedef struct Trial Trial;

// Some of a trial's tokens, in a side's memory.
typedef struct {
    const Trial *trial;
    Matrix *matrices; // One after another, as in a bank of experts.
    Input input;
    const float *extras;
    const float *constants;
    float *outputs[PROJECTION_MAX_MATRICES];
} Batch;

struct Trial {
    Side *owner; // Of the host memory here.
    Random random;

    size_t tokens;
    size_t width;
    float *input; // [tokens][width]
    Norm norm;
    size_t extra_width;
    float *extras; // [tokens][extra_width], or NULL.
    size_t constant_count;
    float *constants;
    size_t matrix_count;
    DrawnMatrix *matrices;

    size_t output_count;
    size_t output_widths[PROJECTION_MAX_MATRICES];
    bool accumulate;
    bool in_place; // The first output is the input, if it is as wide and accumulates.

    const void *settings;
    void (*operate)(Side *side, const Batch *batch);
    // Of one token's output, before it is accumulated. `input` is normed.
    void (*estimate)(const Trial *trial, size_t token, const Estimate *input, size_t output,
                     Estimate *out);
};

// Draws the input within `size`, and whether to norm and to accumulate. Failures name the seed.
Trial trial_start(uint64_t seed, size_t tokens, size_t width, float size, size_t most_matrices);
void trial_add_matrix(Trial *trial, WeightFormat format, size_t rows, size_t columns, bool bias);
// Frees the trial too.
void trial_run(Trial *trial);

size_t draw_between(Random *random, size_t low, size_t high);
bool draw_one_in(Random *random, size_t odds);
// Up to `most`, or one group if that is more.
size_t draw_columns(Random *random, WeightFormat format, size_t most);
