// The model's own probabilities: the log-softmax of a row of logits.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "backend/picking.h"
#include "base/error.h"

typedef struct {
    int32_t token;
    float logprob; // The model's own, before any sampling setting.
} TokenScore;

// Whether a row with this largest logit, as logit_block_max gives it, is a distribution.
bool logprobs_check_max(float max, Error *error);

// The log of the sum of exp(logit), within 1e-6. A token's logprob is its logit less this.
// Fails if a logit is NaN or infinitely large.
bool logprobs_normalizer(const float *logits, size_t count, double *normalizer, Error *error);

static inline TokenScore logprobs_score(TokenLogit scored, double normalizer) {
    return (TokenScore){scored.token, (float)(scored.logit - normalizer)};
}

// Writes the `wanted` most likely tokens, best and then lowest id first, and returns how many there
// are. Its time grows with the square of `wanted`, which is meant to be a few dozen at most.
size_t logprobs_top(const float *logits, size_t count, double normalizer, TokenScore *top,
                    size_t wanted);
