// What a row of logits does to its job: it scores a prompt token, or extends or ends a choice.
#pragma once

#include "engine/job.h"
#include "engine/sampler.h"

// `logits` are those of the choice's `next_output`. They are used as scratch and left as found.
bool generate_from_row(Choice *choice, Sampler *sampler, float *logits, size_t vocabulary,
                       Error *error);
