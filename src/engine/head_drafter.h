// Drafts with the head that the model itself has loaded.
#pragma once

#include "engine/drafter.h"

Drafter *head_drafter_create(Budget *budget, Model *model, size_t most_tokens, Error *error);
