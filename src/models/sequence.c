// A sequence's KV pages. They are taken as tokens arrive, shared by forks, and copied before a
// sequence writes into one that is shared.
#include "base/checked.h"
#include "models/loaded.h"

Sequence *sequence_create(Model *model, Error *error) {
    Sequence *sequence = budget_alloc(model->budget, sizeof *sequence, error);
    if (sequence) {
        sequence->model = model;
    }
    return sequence;
}

size_t sequence_page_cost(const Model *model) {
    // Both tables double, and exist twice while they are copied.
    size_t tables = 3 * (sizeof(void *) + sizeof(size_t *));
    return budget_cost(model->page_size) + budget_cost(sizeof(size_t)) + tables;
}

static bool grow_tables(Sequence *sequence, size_t count, Error *error) {
    if (count <= sequence->page_capacity) {
        return true;
    }
    Budget *budget = sequence->model->budget;
    size_t capacity = size_max(count, 2 * sequence->page_capacity);
    void **pages = budget_resize(budget, sequence->pages, capacity * sizeof *pages, error);
    if (!pages) {
        return false;
    }
    sequence->pages = pages;
    size_t **references =
        budget_resize(budget, sequence->references, capacity * sizeof *references, error);
    if (!references) {
        return false;
    }
    sequence->references = references;
    sequence->page_capacity = capacity;
    return true;
}

static bool take_page(Model *model, void **page, size_t **references, Error *error) {
    *references = budget_alloc(model->budget, sizeof **references, error);
    *page = *references ? model->backend->alloc(model->backend, model->page_size, error) : NULL;
    if (!*page) {
        budget_free(*references);
        return false;
    }
    **references = 1;
    return true;
}

static void drop_page(Sequence *sequence, size_t index) {
    if (--*sequence->references[index] == 0) {
        Backend *backend = sequence->model->backend;
        backend->release(backend, sequence->pages[index]);
        budget_free(sequence->references[index]);
    }
}

static bool own_page(Sequence *sequence, size_t index, Error *error) {
    if (*sequence->references[index] == 1) {
        return true;
    }
    Model *model = sequence->model;
    void *page;
    size_t *references;
    if (!take_page(model, &page, &references, error)) {
        return false;
    }
    model->backend->copy(model->backend, page, sequence->pages[index], model->page_size);
    drop_page(sequence, index);
    sequence->pages[index] = page;
    sequence->references[index] = references;
    return true;
}

bool sequence_reserve(Sequence *sequence, size_t count, Error *error) {
    size_t context = sequence->model->info.context;
    if (count > context - sequence->length) {
        return error_set(error, ERROR_CONTEXT_FULL, "%zu tokens do not fit the context of %zu",
                         size_add(sequence->length, count), context);
    }
    if (count == 0) {
        return true;
    }
    size_t next = sequence->length / KV_PAGE_TOKENS;
    size_t needed = size_div_up(sequence->length + count, KV_PAGE_TOKENS);
    if (!grow_tables(sequence, needed, error) ||
        (next < sequence->page_count && !own_page(sequence, next, error))) {
        return false;
    }
    for (size_t i = sequence->page_count; i < needed; i++) {
        if (!take_page(sequence->model, &sequence->pages[i], &sequence->references[i], error)) {
            sequence_truncate(sequence, sequence->length);
            return false;
        }
        sequence->page_count++;
    }
    return true;
}

Sequence *sequence_fork(const Sequence *sequence, Error *error) {
    size_t count = size_div_up(sequence->length, KV_PAGE_TOKENS);
    Sequence *fork = sequence_create(sequence->model, error);
    if (!fork || !grow_tables(fork, count, error)) {
        sequence_free(fork);
        return NULL;
    }
    for (size_t i = 0; i < count; i++) {
        fork->pages[i] = sequence->pages[i];
        fork->references[i] = sequence->references[i];
        ++*fork->references[i];
    }
    fork->page_count = count;
    fork->length = sequence->length;
    return fork;
}

void sequence_truncate(Sequence *sequence, size_t length) {
    sequence->length = size_min(sequence->length, length);
    while (sequence->page_count > size_div_up(sequence->length, KV_PAGE_TOKENS)) {
        drop_page(sequence, --sequence->page_count);
    }
}

size_t sequence_length(const Sequence *sequence) {
    return sequence->length;
}

void sequence_free(Sequence *sequence) {
    if (sequence) {
        sequence_truncate(sequence, 0);
        budget_free(sequence->pages);
        budget_free(sequence->references);
        budget_free(sequence);
    }
}
