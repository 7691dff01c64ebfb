// Pages are taken as tokens arrive, shared by forks, and copied before a sequence writes into one
// that is shared. A recurrent state is a page like the others, which every token writes into.
#include "models/sequence.h"

#include "base/checked.h"
#include "models/loaded.h"
#include "models/saved_state.h"

static size_t page_of(StateKind kind, size_t slot) {
    return kind == STATE_RECURRENT ? 0 : slot / KV_PAGE_TOKENS;
}

size_t pages_for(const Model *model, StateKind kind, size_t tokens) {
    return tokens == 0 || model->network.states[kind].layers == 0 ? 0
                                                                  : page_of(kind, tokens - 1) + 1;
}

size_t first_page_seen(const Model *model, StateKind kind, size_t length) {
    size_t window = model->network.states[kind].window;
    return window ? page_of(kind, length + 1 - size_min(length + 1, window)) : 0;
}

static size_t most_pages(const Model *model, StateKind kind, size_t tokens, size_t step_rows) {
    size_t pages = pages_for(model, kind, tokens);
    if (kind != STATE_WINDOW) {
        return pages;
    }
    // However the slots that one step sees fall across pages.
    size_t slots = model->network.states[kind].window - 1 + step_rows;
    return size_min(pages, size_div_up(slots - 1, KV_PAGE_TOKENS) + 1);
}

// A part on the GPU costs the host only the back end's note of it.
static size_t host_page_cost(const Model *model, StateKind kind, KvCoding coding) {
    size_t size = model->sides[SIDE_HOST].page_sizes[coding][kind];
    size_t notes = model->sides[SIDE_GPU].page_sizes[coding][kind] ? 2 : 1;
    return size_add(size ? budget_cost(size) : 0, notes * budget_cost(sizeof(size_t)));
}

static size_t page_cost(const Model *model, StateKind kind, KvCoding coding) {
    return size_add(host_page_cost(model, kind, coding),
                    model->sides[SIDE_GPU].page_sizes[coding][kind]);
}

static size_t table_cost(const Model *model, StateKind kind, size_t capacity) {
    size_t arrays = 1;
    for (Side side = 0; side < SIDE_COUNT; side++) {
        arrays += model->sides[side].page_sizes[KV_PLAIN][kind] > 0;
    }
    return capacity > 0 ? arrays * budget_cost(capacity * sizeof(void *)) : 0;
}

size_t sequence_cost(const Model *model, StateKind kind, size_t tokens, size_t step_rows) {
    size_t entries = pages_for(model, kind, tokens);
    if (entries == 0) {
        return 0;
    }
    // The arrays of a table double, and one exists twice while it is copied.
    size_t table = table_cost(model, kind, 2 * entries) + budget_cost(entries * sizeof(void *));
    size_t pages = most_pages(model, kind, tokens, step_rows);
    return size_add(size_mul(pages, host_page_cost(model, kind, model->info.kv_coding)), table);
}

size_t sequence_gpu_cost(const Model *model, StateKind kind, size_t tokens, size_t step_rows,
                         size_t count) {
    const ModelSide *gpu = &model->sides[SIDE_GPU];
    size_t pages = size_add(most_pages(model, kind, tokens, step_rows),
                            size_mul(most_pages(model, kind, tokens, 1), count - 1));
    size_t size = gpu->page_sizes[model->info.kv_coding][kind];
    return size ? gpu->backend->cost(size, pages) : 0;
}

size_t model_host_sequence_cost(const Model *model, size_t tokens) {
    size_t cost = budget_cost(sizeof(Sequence));
    for (StateKind kind = 0; kind < STATE_KINDS; kind++) {
        cost = size_add(cost, sequence_cost(model, kind, tokens, model->info.max_rows));
    }
    return cost;
}

size_t model_state_size(const Model *model) {
    return atomic_load(&model->state_size);
}

size_t model_host_state_size(const Model *model) {
    return atomic_load(&model->host_state_size);
}

size_t sequence_size(const Sequence *sequence) {
    size_t size = 0;
    for (StateKind kind = 0; kind < STATE_KINDS; kind++) {
        const PageTable *table = &sequence->tables[kind];
        if (table->count > table->first) {
            size += (table->count - table->first) * page_cost(sequence->model, kind, table->coding);
        }
    }
    return size;
}

size_t sequence_overhead(const Sequence *sequence) {
    size_t size = budget_cost(sizeof *sequence);
    for (StateKind kind = 0; kind < STATE_KINDS; kind++) {
        size += table_cost(sequence->model, kind, sequence->tables[kind].capacity);
    }
    return size;
}

Sequence *sequence_create_coded(Model *model, KvCoding coding, Error *error) {
    Sequence *sequence = budget_alloc(model->budget, sizeof *sequence, error);
    if (!sequence) {
        return NULL;
    }
    sequence->model = model;
    for (StateKind kind = 0; kind < STATE_KINDS; kind++) {
        sequence->tables[kind].coding = coding;
    }
    return sequence;
}

Sequence *sequence_create(Model *model, Error *error) {
    return sequence_create_coded(model, model->info.kv_coding, error);
}

KvCoding sequence_coding(const Sequence *sequence) {
    return sequence->tables[STATE_FULL].coding;
}

static bool grow_table(const Model *model, StateKind kind, PageTable *table, size_t count,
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

static void drop_page(Model *model, StateKind kind, PageTable *table, size_t index) {
    if (--*table->references[index] == 0) {
        free_page(model, page_at(table, index));
        model->state_size -= page_cost(model, kind, table->coding);
        model->host_state_size -= host_page_cost(model, kind, table->coding);
    }
    set_page(table, index, (Page){0});
}

static bool own_page(Model *model, StateKind kind, PageTable *table, size_t index, Error *error) {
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
    drop_page(model, kind, table, index);
    set_page(table, index, page);
    return true;
}

static bool take_pages(Model *model, StateKind kind, PageTable *table, size_t needed,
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

static bool reserve_kind(Sequence *sequence, StateKind kind, size_t count, Error *error) {
    Model *model = sequence->model;
    PageTable *table = &sequence->tables[kind];
    // A window moves on, so it needs room for only one step at a time.
    size_t ahead = kind == STATE_WINDOW ? size_min(count, model->info.max_rows) : count;
    size_t needed = pages_for(model, kind, sequence->length + ahead);
    size_t next = page_of(kind, sequence->length);
    if (!grow_table(model, kind, table, needed, error) ||
        (next < table->count && !own_page(model, kind, table, next, error))) {
        return false;
    }
    // A drafting head fills a slot only when the token after it comes.
    bool lags = kind == STATE_FULL && model->network.follower.needs_every_row;
    if (lags && sequence->length > 0 &&
        !own_page(model, kind, table, page_of(kind, sequence->length - 1), error)) {
        return false;
    }
    return take_pages(model, kind, table, needed, error);
}

bool sequence_reserve(Sequence *sequence, size_t count, Error *error) {
    size_t context = sequence->model->info.context;
    if (count > context - sequence->length) {
        return error_set(error, ERROR_CONTEXT_FULL, "%zu tokens do not fit the context of %zu",
                         size_add(sequence->length, count), context);
    }
    for (StateKind kind = 0; count > 0 && kind < STATE_KINDS; kind++) {
        if (!reserve_kind(sequence, kind, count, error)) {
            return false;
        }
    }
    return true;
}

static void move_window(Sequence *sequence, size_t length) {
    PageTable *table = &sequence->tables[STATE_WINDOW];
    size_t first = first_page_seen(sequence->model, STATE_WINDOW, length);
    while (table->first < size_min(first, table->count)) {
        drop_page(sequence->model, STATE_WINDOW, table, table->first++);
    }
}

void sequence_advance(Sequence *sequence, size_t count, size_t drafts) {
    sequence->length += count;
    sequence->drafts = drafts;
    move_window(sequence, sequence->length - drafts);
}

void sequence_reject(Sequence *sequence, size_t count) {
    sequence_truncate(sequence, sequence->length - count);
    move_window(sequence, sequence->length);
    if (count > 0) {
        draft_head_roll_back(sequence);
    }
}

Sequence *sequence_fork(const Sequence *sequence, Error *error) {
    Model *model = sequence->model;
    Sequence *fork = sequence_create_coded(model, sequence_coding(sequence), error);
    for (StateKind kind = 0; fork && kind < STATE_KINDS; kind++) {
        const PageTable *from = &sequence->tables[kind];
        PageTable *to = &fork->tables[kind];
        size_t count = pages_for(model, kind, sequence->length);
        if (!grow_table(model, kind, to, count, error)) {
            sequence_free(fork);
            return NULL;
        }
        to->first = from->first;
        for (to->count = from->first; to->count < count; to->count++) {
            set_page(to, to->count, page_at(from, to->count));
            ++*to->references[to->count];
        }
        fork->length = sequence->length;
        fork->drafts = sequence->drafts;
        fork->lag = sequence->lag;
    }
    return fork;
}

bool sequence_can_rewind(const Sequence *sequence, size_t length) {
    const Model *model = sequence->model;
    bool has_recurrent = model->network.states[STATE_RECURRENT].layers > 0;
    return length == sequence->length ||
           ((!has_recurrent || length + sequence->drafts >= sequence->length) &&
            sequence->tables[STATE_WINDOW].first <= first_page_seen(model, STATE_WINDOW, length));
}

void sequence_truncate(Sequence *sequence, size_t length) {
    if (length < sequence->length) {
        length = sequence_can_rewind(sequence, length) ? length : 0;
        sequence->drafts -= size_min(sequence->drafts, sequence->length - length);
        sequence->length = length;
    }
    for (StateKind kind = 0; kind < STATE_KINDS; kind++) {
        PageTable *table = &sequence->tables[kind];
        size_t kept = pages_for(sequence->model, kind, sequence->length);
        while (table->count > size_max(kept, table->first)) {
            drop_page(sequence->model, kind, table, --table->count);
        }
        table->count = kept;
        table->first = size_min(table->first, kept);
    }
}

// Keeps only the whole pages of what grows, and starts the other tables where `length` needs them.
static void drop_tail(Sequence *sequence, StateKind kind, size_t length) {
    Model *model = sequence->model;
    PageTable *table = &sequence->tables[kind];
    size_t kept = kind == STATE_FULL ? sequence->length / KV_PAGE_TOKENS : table->first;
    while (table->count > kept) {
        drop_page(model, kind, table, --table->count);
    }
    if (kind != STATE_FULL) {
        table->first =
            size_min(first_page_seen(model, kind, length), pages_for(model, kind, length));
        table->count = table->first;
    }
}

bool sequence_skip_to(Sequence *sequence, size_t length, Error *error) {
    Model *model = sequence->model;
    for (StateKind kind = 0; sequence->length < length && kind < STATE_KINDS; kind++) {
        drop_tail(sequence, kind, length);
    }
    sequence->length = length;
    sequence->drafts = 0;
    for (StateKind kind = 0; kind < STATE_KINDS; kind++) {
        PageTable *table = &sequence->tables[kind];
        size_t needed = pages_for(model, kind, length);
        if (!grow_table(model, kind, table, needed, error) ||
            !take_pages(model, kind, table, needed, error)) {
            return false;
        }
    }
    return true;
}

bool sequence_can_be_saved(const Sequence *sequence) {
    return sequence->drafts == 0 || sequence->model->network.states[STATE_RECURRENT].layers == 0;
}

size_t sequence_length(const Sequence *sequence) {
    return sequence->length;
}

void sequence_free(Sequence *sequence) {
    if (!sequence) {
        return;
    }
    sequence_truncate(sequence, 0);
    for (StateKind kind = 0; kind < STATE_KINDS; kind++) {
        budget_free(sequence->tables[kind].pages[SIDE_HOST]);
        budget_free(sequence->tables[kind].pages[SIDE_GPU]);
        budget_free(sequence->tables[kind].references);
    }
    budget_free(sequence);
}
