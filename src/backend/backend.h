// What a device offers to models: memory, and a table of operations.
#pragma once

#include "backend/operations.h"
#include "base/budget.h"

// A machine's limits, to set speeds beside.
typedef struct {
    double read_bytes;  // A second, from memory.
    double integer_ops; // A second, in int8 products. A multiply-add is two.
    double float_ops;   // The same in float32.
    double bf16_ops;    // And where both sides are BF16.
} Roofline;

struct Backend {
    char description[112];
    Budget *budget; // The device's.
    const Operations *operations;
    // Computes nothing and touches no buffer, but notes the workspace that each call would need; an
    // entry that needs none is NULL. A model runs its largest step through this table, and then
    // calls `reserve_workspace`.
    const Operations *rehearsal;
    bool (*reserve_workspace)(Backend *, Error *error);

    // Zeroed, and counted against the device's budget.
    void *(*alloc)(Backend *, size_t size, Error *error);
    void (*release)(Backend *, void *memory);
    // What the budget is charged for `count` blocks of `size` bytes.
    size_t (*cost)(size_t size, size_t count);
    // Either side may be host memory. What is copied to the host has arrived after `finish`; what
    // is copied from it may change at once, unless it is pinned.
    void (*copy)(Backend *, void *to, const void *from, size_t size);
    // Ends a step: waits for all operations and copies. After ERROR_DEVICE nothing runs again.
    bool (*finish)(Backend *, Error *error);
    // Makes copies to and from some host memory faster, if it can. NULL if the device is the host.
    bool (*pin)(Backend *, void *memory, size_t size);
    void (*unpin)(Backend *, void *memory);

    size_t (*matrix_size)(const Matrix *matrix);
    void (*load_rows)(Backend *, const Matrix *matrix, const StoredRows *rows);
    // Of one layer's part of a page.
    size_t (*kv_page_size)(KvFormat format);
    size_t (*delta_state_size)(DeltaShape shape);
    size_t (*delta_draft_size)(DeltaShape shape); // What that part saves of one draft.
    size_t (*two_way_store_size)(const TwoWayAttention *attention);

    // Idle threads sleep at once, since another back end needs the cores. NULL if it has none.
    void (*rest)(Backend *);
    // Takes about a second.
    bool (*measure)(Backend *, Roofline *roofline, Error *error);
    void (*destroy)(Backend *);
};
