// Pasted text. A paste that is too long to edit on the screen is set aside behind a short label.
#pragma once

#include "base/buffer.h"

// Start one as `Pastes pastes = {.list.budget = budget}`.
typedef struct {
    Buffer list;
} Pastes;

// What to put into the line for `raw`: its own text, as UTF-8 with line feeds, or a label. It lives
// until pastes_free.
const char *pastes_add(Pastes *pastes, Slice raw, Error *error);
// Appends `typed` with each label replaced by its text, and tells whether there was one.
bool pastes_expand(const Pastes *pastes, Slice typed, Buffer *out);
// It can be used again.
void pastes_free(Pastes *pastes);
