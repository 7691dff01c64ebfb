// Adds a drafter's guesses to the streams of a step, and learns from what became of them.
// It belongs to the engine's thread.
#pragma once

#include "engine/step_plan.h"

typedef struct Speculation Speculation;

// Borrows the options' drafter.
Speculation *speculation_create(Budget *budget, const EngineOptions *options, Error *error);
// Accepts NULL.
void speculation_free(Speculation *speculation);

// For a plan that is filled: lengthens some of its spans by drafts, as far as the step and the
// memory have room. Fails only if a device has.
bool speculation_extend(Speculation *speculation, StepPlan *plan, Sampler *sampler, Error *error);
// Once that step's rows are read. Adds to the totals of drafts.
void speculation_learn(Speculation *speculation, EngineStats *stats);
