// Drafting with the head that ModelOptions.mtp loaded. A head follows every step by itself, and
// what it remembers is in the sequence's pages. So it needs no care when a sequence is forked,
// saved or recomputed.
#pragma once

#include "models/picks.h"

// Whether a config.json describes a head, or a model that may have one built in.
bool model_check_head_config(const Json *config, Budget *budget, Error *error);

// A guess at the token after `token`.
typedef struct {
    Sequence *sequence; // It is not empty, and appears once in a pass. Its length does not change.
    int32_t token;      // At first the newest, which the sequence lacks, and then the latest draft.
    size_t depth;       // How many drafts came before it in this round.
    size_t previous;    // Unless that is 0: the sequence's row in the pass before this one.
} DraftRow;

// One pass of the head, over at most `max_outputs` rows. It is asked and answers as
// model_step_picking does, with an output for each row, and overwrites the last step's logits.
// Like a step it may fail with ERROR_MEMORY, which harms nothing.
bool model_draft(Model *model, const DraftRow *rows, size_t count, Error *error);
