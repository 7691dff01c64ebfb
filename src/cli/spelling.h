// Finds what a mistyped word was meant to be.
#pragma once

#include "base/slice.h"

// Start one as `Spelling spelling = {.typed = word}`.
typedef struct {
    Slice typed;
    const char *best; // NULL while nothing that was offered is close.
    size_t distance;
    char hint[96]; // "; did you mean BEST?", or empty.
} Spelling;

// Of equally close words, the first is kept.
void spelling_offer(Spelling *spelling, const char *word);
