// Drafts by lookup: it finds where the latest tokens came before, and proposes what followed them.
#pragma once

#include "engine/drafter.h"

Drafter *ngram_drafter_create(Budget *budget, size_t most_tokens, Error *error);
