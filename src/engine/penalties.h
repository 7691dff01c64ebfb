// What a choice's biases and penalties do to logits. They touch few tokens, so they are kept as a
// list, applied to a row in place, and taken back so that the row can be used again.
#pragma once

#include "backend/adjustment.h"
#include "base/buffer.h"
#include "engine/sampling.h"

typedef struct {
    PenaltyRates rates;
    Buffer entries; // An Adjustment for each token that is affected, sorted by id.
} Penalties;

// Every token, of the prompt and of the biases, must be below `vocabulary`.
// Call penalties_free even if this fails.
bool penalties_init(Penalties *penalties, Budget *budget, const Sampling *sampling,
                    const int32_t *prompt, size_t prompt_length, size_t vocabulary, Error *error);
void penalties_free(Penalties *penalties);

// Whether the tokens of the reply change them.
bool penalties_follow_reply(const Penalties *penalties);
// Takes the memory for one penalties_accept.
bool penalties_reserve(Penalties *penalties, Error *error);
// Counts one more token of the reply.
bool penalties_accept(Penalties *penalties, int32_t token, Error *error);

// Borrows the list, until the next call that takes memory.
Adjustments penalties_adjustments(const Penalties *penalties);

void penalties_apply(Adjustments adjustments, float *logits);
// Gives back the exact logits that penalties_apply found.
void penalties_undo(Adjustments adjustments, float *logits);
