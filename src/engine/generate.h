// What a row of logits does to its job: it scores a prompt token, or extends or ends a choice.
#pragma once

#include "engine/job.h"
#include "engine/sampler.h"

// What the row that predicts a position must give. It borrows the choice's penalties as they are.
PickRequest generate_request(const Choice *choice, size_t position, size_t vocabulary);
// Runs a step, in which each span belongs to the choice in its place.
bool generate_step(Model *model, const Span *spans, Choice *const *choices, size_t count,
                   Error *error);
// Reads the rows of the choice's span, whose first is that step's `output`. It stops at a draft
// that is not the token sampled before it, and takes the rest out of the sequence and the span's
// count.
bool generate_from_span(Choice *choice, Model *model, Sampler *sampler, Span *span, size_t output,
                        Error *error);
