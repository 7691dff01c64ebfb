// A sequence's state.
#pragma once

#include "models/page_table.h"

struct Sequence {
    Model *model;
    size_t length;
    size_t drafts; // Its last so many tokens. A recurrent state adds them in the next step.
    size_t lag;    // After a step: the next token's slot less its rotary position.
    PageTable tables[STATE_KINDS];
};

// After a step: counts its tokens, and gives back what fell behind the window of the first draft.
void sequence_advance(Sequence *sequence, size_t count, size_t drafts);
