// How many pages a sequence's state takes, and what they cost.
#pragma once

#include "backend/operations.h"
#include "models/model.h"

size_t page_of(StateKind kind, size_t slot);
size_t pages_for(const Model *model, StateKind kind, size_t tokens);
// The first page that the token after `length` others can see.
size_t first_page_seen(const Model *model, StateKind kind, size_t length);

// On both sides together.
size_t page_cost(const Model *model, StateKind kind, KvCoding coding);
// A part on the GPU costs the host only the back end's note of it.
size_t host_page_cost(const Model *model, StateKind kind, KvCoding coding);

// The most that the host's budget is charged for one kind of state, for a sequence of the model's
// own coding that grows to `tokens` in steps of `step_rows`.
size_t sequence_cost(const Model *model, StateKind kind, size_t tokens, size_t step_rows);
// The same for the GPU's budget, and for `count` sequences that take such steps one at a time.
size_t sequence_gpu_cost(const Model *model, StateKind kind, size_t tokens, size_t step_rows,
                         size_t count);
