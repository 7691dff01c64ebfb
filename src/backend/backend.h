// What a device offers to models: memory, and a table of operations.
#pragma once

#include "backend/operations.h"
#include "base/budget.h"

// A machine's limits, to set speeds beside.
typedef struct {
    double read_bytes;  // A second, from memory.
    double integer_ops; // A second, in int8 products. A multiply-add is two.
    double float_ops;   // The same in float32.
} Roofline;

struct Backend {
    char description[64];
    const Operations *operations;
    // Computes nothing and touches no buffer, but notes the workspace that each call would need; an
    // entry that needs none is NULL. A model runs its largest step through this table, and then
    // calls `reserve_workspace`.
    const Operations *rehearsal;
    bool (*reserve_workspace)(Backend *, Error *error);

    // Zeroed, and counted against the device's budget.
    void *(*alloc)(Backend *, size_t size, Error *error);
    void (*release)(Backend *, void *memory);
    void (*copy)(Backend *, void *to, const void *from, size_t size);

    size_t (*matrix_size)(const Matrix *matrix);
    void (*load_rows)(Backend *, const Matrix *matrix, const StoredRows *rows);
    // Of one layer's part of a page.
    size_t (*kv_page_size)(KvFormat format);
    size_t (*delta_state_size)(DeltaShape shape);

    // Takes about a second.
    bool (*measure)(Backend *, Roofline *roofline, Error *error);
    void (*destroy)(Backend *);
};
