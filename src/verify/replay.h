// Reads given tokens with the bare model: one new sequence, and no engine, cache or drafts.
#pragma once

#include "engine/sampler.h"
#include "models/model.h"
#include "verify/trace.h"

typedef enum {
    STRIDE_PLAIN,  // The prompt in the largest steps, and the reply a token at a time.
    STRIDE_UNEVEN, // Both in steps of 2, 3, 5, 8 and so on, and again after the largest.
} Stride;

typedef struct {
    const int32_t *prompt;
    size_t prompt_length; // At least 1.
    const int32_t *reply;
    size_t reply_length;
    Stride stride;
    // Gets the logits that predict each token of the reply, in order.
    bool (*visit)(void *context, size_t index, const float *logits, Error *error);
    void *context;
} Reading;

bool replay_read(Model *model, const Reading *reading, Error *error);

// Fills an initialized trace from the tokens of `given`.
bool replay_trace(Model *model, Sampler *sampler, const Exercise *exercise, const Trace *given,
                  Stride stride, Trace *trace, Error *error);
