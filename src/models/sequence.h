// A sequence's state, and what it costs.
#pragma once

#include "backend/operations.h"
#include "models/model.h"
#include "models/split.h"

typedef struct {
    KvCoding coding; // Its sequence's.
    size_t first;    // Pages before this have been given back, and are NULL.
    size_t count;    // May run ahead of the sequence's length.
    size_t capacity;
    // A page has a part in the memory of each side that has such layers. The other array is NULL.
    void **pages[SIDE_COUNT];
    size_t **references; // For each page, how many sequences hold it.
} PageTable;

struct Sequence {
    Model *model;
    size_t length;
    size_t drafts; // Its last so many tokens. A recurrent state adds them in the next step.
    size_t lag;    // After a step: the next token's slot less its rotary position.
    PageTable tables[STATE_KINDS];
};

// After a step: counts its tokens, and gives back what fell behind the window of the first draft.
void sequence_advance(Sequence *sequence, size_t count, size_t drafts);

size_t pages_for(const Model *model, StateKind kind, size_t tokens);
// The first page that the token after `length` others can see.
size_t first_page_seen(const Model *model, StateKind kind, size_t length);

// The most that the host's budget is charged for one kind of state, for a sequence of the model's
// own coding that grows to `tokens` in steps of `step_rows`.
size_t sequence_cost(const Model *model, StateKind kind, size_t tokens, size_t step_rows);
// The same for the GPU's budget, and for `count` sequences that take such steps one at a time.
size_t sequence_gpu_cost(const Model *model, StateKind kind, size_t tokens, size_t step_rows,
                         size_t count);
