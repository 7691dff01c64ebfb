#include "models/page_table.h"

#include "base/checked.h"
#include "models/loaded.h"
#include "models/state_cost.h"

bool page_table_grow(const Model *model, StateKind kind, PageTable *table, size_t count,
                     Error *error) {
    if (count <= table->capacity) {
        return true;
    }
    Budget *budget = model->budget;
    size_t capacity = size_max(count, 2 * table->capacity);
    for (Side side = 0; side < SIDE_COUNT; side++) {
        if (model->sides[side].page_sizes[table->coding][kind] == 0) {
            continue;
        }
        void **pages = budget_resize(budget, table->pages[side], capacity * sizeof *pages, error);
        if (!pages) {
            return false;
        }
        table->pages[side] = pages;
    }
    size_t **references =
        budget_resize(budget, table->references, capacity * sizeof *references, error);
    if (!references) {
        return false;
    }
    table->references = references;
    table->capacity = capacity;
    return true;
}

// One entry of a table.
typedef struct {
    void *parts[SIDE_COUNT];
    size_t *references;
} Page;

static Page page_at(const PageTable *table, size_t index) {
    Page page = {.references = table->references[index]};
    for (Side side = 0; side < SIDE_COUNT; side++) {
        page.parts[side] = table->pages[side] ? table->pages[side][index] : NULL;
    }
    return page;
}

static void set_page(PageTable *table, size_t index, Page page) {
    table->references[index] = page.references;
    for (Side side = 0; side < SIDE_COUNT; side++) {
        if (table->pages[side]) {
            table->pages[side][index] = page.parts[side];
        }
    }
}

static void free_page(Model *model, Page page) {
    for (Side side = 0; side < SIDE_COUNT; side++) {
        if (page.parts[side]) {
            model->sides[side].backend->release(model->sides[side].backend, page.parts[side]);
        }
    }
    budget_free(page.references);
}

static bool take_page(Model *model, StateKind kind, KvCoding coding, Page *page, Error *error) {
    *page = (Page){.references = budget_alloc(model->budget, sizeof(size_t), error)};
    bool ok = page->references != NULL;
    for (Side side = 0; ok && side < SIDE_COUNT; side++) {
        const ModelSide *home = &model->sides[side];
        size_t size = home->page_sizes[coding][kind];
        if (size > 0) {
            page->parts[side] = home->backend->alloc(home->backend, size, error);
            ok = page->parts[side] != NULL;
        }
    }
    if (!ok) {
        free_page(model, *page);
        return false;
    }
    *page->references = 1;
    model->state_size += page_cost(model, kind, coding);
    model->host_state_size += host_page_cost(model, kind, coding);
    return true;
}

void page_table_drop(Model *model, StateKind kind, PageTable *table, size_t index) {
    if (--*table->references[index] == 0) {
        free_page(model, page_at(table, index));
        model->state_size -= page_cost(model, kind, table->coding);
        model->host_state_size -= host_page_cost(model, kind, table->coding);
    }
    set_page(table, index, (Page){0});
}

bool page_table_own(Model *model, StateKind kind, PageTable *table, size_t index, Error *error) {
    if (*table->references[index] == 1) {
        return true;
    }
    Page page;
    if (!take_page(model, kind, table->coding, &page, error)) {
        return false;
    }
    for (Side side = 0; side < SIDE_COUNT; side++) {
        const ModelSide *home = &model->sides[side];
        if (page.parts[side]) {
            home->backend->copy(home->backend, page.parts[side], table->pages[side][index],
                                home->page_sizes[table->coding][kind]);
        }
    }
    page_table_drop(model, kind, table, index);
    set_page(table, index, page);
    return true;
}

bool page_table_extend(Model *model, StateKind kind, PageTable *table, size_t needed,
                       Error *error) {
    for (; table->count < needed; table->count++) {
        Page page;
        if (!take_page(model, kind, table->coding, &page, error)) {
            return false;
        }
        set_page(table, table->count, page);
    }
    return true;
}

void page_table_share(PageTable *to, const PageTable *from, size_t index) {
    set_page(to, index, page_at(from, index));
    ++*to->references[index];
}

void page_table_free(PageTable *table) {
    for (Side side = 0; side < SIDE_COUNT; side++) {
        budget_free(table->pages[side]);
    }
    budget_free(table->references);
}
