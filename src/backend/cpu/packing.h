// From a checkpoint's rows to a strip, in two passes: each tensor's rows are interleaved, and then
// the codes' bit streams are rearranged, where they lie, into fields.
#pragma once

#include "backend/cpu/layout.h"

#define STRIP_MAX_PARTS 3

// One tensor's share of a strip. Item i of every row is to be adjacent.
typedef struct {
    const uint8_t *rows;
    size_t row_size;
    size_t item_size; // 1, 2 or 4.
    uint8_t *out;
    size_t group_items; // After so many items of a row, `out` moves on by `group_size`.
    size_t group_size;
} StripPart;

// Returns how many parts there are.
size_t strip_parts(const Matrix *matrix, size_t strip, const StoredRows *rows,
                   StripPart parts[STRIP_MAX_PARTS]);
// Copies the first `lanes` rows' items, from item `first` on.
void strip_part_interleave(const StripPart *part, size_t lanes, size_t first);

// Writes one strip of the matrix from `rows`, which must hold all of that strip's rows.
void strip_pack(const Matrix *matrix, size_t strip, const StoredRows *rows);
