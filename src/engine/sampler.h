// Picks a token from a row of logits: temperature, top-k, top-p, min-p, then Gumbel-max.
// Biases and penalties come before it, in penalties.h.
#pragma once

#include "backend/picking.h"
#include "base/budget.h"
#include "engine/sampling.h"

// Only working memory: nothing carries over from one pick to the next.
typedef struct Sampler Sampler;

Sampler *sampler_create(Budget *budget, size_t vocabulary, Error *error);
void sampler_free(Sampler *sampler);

PickRule sampler_rule(const Sampling *sampling, size_t vocabulary);

// A copy of the row, until the next call, in which tokens whose bit is clear are ruled out.
// Fails if none is left.
const float *sampler_mask(Sampler *sampler, const float *logits, const uint64_t *mask,
                          Error *error);

// `noise_key` is from gumbel_key. Fails if a logit is NaN or infinitely large.
bool sampler_pick(Sampler *sampler, PickRule rule, const float *logits, uint64_t noise_key,
                  int32_t *token, Error *error);
