// What the images and clips of a sequence do to the rows of one span: some rows are embeddings, may
// see ahead, and move the rotary positions of all that follows.
#pragma once

#include "models/loaded.h"

typedef struct {
    const Model *model;
    const PromptMedia *reached; // The item that has rows in the span, or NULL.
    const float *embeddings;    // Of all that item's rows.
    size_t lag;                 // Slots less positions, after the items before the span.
} MediaRows;

MediaRows media_rows_of(const Model *model, const Span *span);
bool media_rows_check(const Model *model, const Span *span, Error *error);
// Whether a row of any of these spans sees ahead.
bool media_rows_are_two_way(const Model *model, const Span *spans, size_t count);
// Corrects a row that was made as if its sequence were all text.
Row media_rows_place(const MediaRows *media, Row row);
