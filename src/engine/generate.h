// What a row of logits does to its job: it scores a prompt token, or extends or ends a choice.
#pragma once

#include "engine/job.h"
#include "engine/sampler.h"

// Runs a step, in which each span belongs to the choice in its place.
bool generate_step(Model *model, const Span *spans, Choice *const *choices, size_t count,
                   Error *error);
// `output` is the row of that step for the choice's `next_output`.
bool generate_from_row(Choice *choice, Model *model, Sampler *sampler, size_t output, Error *error);
