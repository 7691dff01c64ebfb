// Turns a step's rows into tokens and logprobs. It takes what the model's device has decided, and
// gives the rest to the sampler, which would have decided the same.
#pragma once

#include "engine/constraint.h"
#include "engine/logprobs.h"
#include "engine/sampler.h"
#include "models/picks.h"

typedef struct {
    TokenScore chosen[PICK_MOST_CHOICES]; // Their logprobs are set if the row was scored.
    uint64_t logit_hash;                  // Set only by picker_hash.
    size_t likely_count;
    TokenScore likely[PICK_MOST_LIKELY];
} Picked;

// Answers the request that an output of the last model_step_picking was given, within the
// constraint if there is one. Fails if a logit is NaN or infinitely large.
bool picker_read(Model *model, Sampler *sampler, size_t output, Constraint *constraint,
                 Picked *picked, Error *error);
// Of the output's whole row, which a GPU must copy for it.
bool picker_hash(Model *model, size_t output, Picked *picked, Error *error);
