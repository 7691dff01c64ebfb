// A sequence's state, and what it costs.
#pragma once

#include "backend/operations.h"
#include "models/model.h"

typedef struct {
    size_t first; // Pages before this have been given back, and are NULL.
    size_t count; // May run ahead of the sequence's length.
    size_t capacity;
    void **pages;        // Device memory.
    size_t **references; // For each page, how many sequences hold it.
} PageTable;

struct Sequence {
    Model *model;
    size_t length;
    PageTable tables[STATE_KINDS];
};

// After a step: counts its tokens, and gives back what fell behind the window.
void sequence_advance(Sequence *sequence, size_t count);

// Of one page, with every layer of that kind in it. 0 if there is no such layer.
size_t state_unit_size(const Model *model, StateKind kind);
// The most that the budget is charged for one kind of state, for a sequence that grows to `tokens`
// in steps of `step_rows`.
size_t sequence_cost(const Model *model, StateKind kind, size_t tokens, size_t step_rows);
