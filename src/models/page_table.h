// One sequence's pages of one kind of state. Tables share a page by counting its references.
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

// Makes room for `count` entries, and takes no page.
bool page_table_grow(const Model *model, StateKind kind, PageTable *table, size_t count,
                     Error *error);
// Takes new pages until there are `needed` entries, for which there must be room.
bool page_table_extend(Model *model, StateKind kind, PageTable *table, size_t needed, Error *error);
void page_table_share(PageTable *to, const PageTable *from, size_t index);
// Copies a page that is shared, so that it may be written.
bool page_table_own(Model *model, StateKind kind, PageTable *table, size_t index, Error *error);
void page_table_drop(Model *model, StateKind kind, PageTable *table, size_t index);
// Its pages must have been dropped.
void page_table_free(PageTable *table);
