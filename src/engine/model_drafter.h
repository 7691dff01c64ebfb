// Drafts with a second, smaller model of the same vocabulary.
#pragma once

#include "engine/drafter.h"

// It keeps room for so many sequences that fill its context, and shares that among all choices.
#define MODEL_DRAFTER_SEQUENCES 2

// Borrows both models, which need only be prepared. The small one must be finished before a draft.
// Its context may be shorter than the target's: it then sees only the latest tokens.
Drafter *model_drafter_create(Budget *budget, Model *model, Model *target, size_t context,
                              size_t most_tokens, Error *error);
