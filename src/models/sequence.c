// Pages are taken as tokens arrive, shared by forks, and copied before a sequence writes into one
// that is shared. A recurrent state is a page like the others, which every token writes into.
#include "models/sequence.h"

#include "base/checked.h"
#include "models/loaded.h"
#include "models/saved_state.h"
#include "models/state_cost.h"

size_t model_state_size(const Model *model) {
    return atomic_load(&model->state_size);
}

size_t model_host_state_size(const Model *model) {
    return atomic_load(&model->host_state_size);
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

static bool reserve_kind(Sequence *sequence, StateKind kind, size_t count, Error *error) {
    Model *model = sequence->model;
    PageTable *table = &sequence->tables[kind];
    // A window moves on, so it needs room for only one step at a time.
    size_t ahead = kind == STATE_WINDOW ? size_min(count, model->info.max_rows) : count;
    size_t needed = pages_for(model, kind, sequence->length + ahead);
    size_t next = page_of(kind, sequence->length);
    if (!page_table_grow(model, kind, table, needed, error) ||
        (next < table->count && !page_table_own(model, kind, table, next, error))) {
        return false;
    }
    // A drafting head fills a slot only when the token after it comes.
    bool lags = kind == STATE_FULL && model->network.follower.needs_every_row;
    if (lags && sequence->length > 0 &&
        !page_table_own(model, kind, table, page_of(kind, sequence->length - 1), error)) {
        return false;
    }
    return page_table_extend(model, kind, table, needed, error);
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
        page_table_drop(sequence->model, STATE_WINDOW, table, table->first++);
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
        if (!page_table_grow(model, kind, to, count, error)) {
            sequence_free(fork);
            return NULL;
        }
        to->first = from->first;
        for (to->count = from->first; to->count < count; to->count++) {
            page_table_share(to, from, to->count);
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
            page_table_drop(sequence->model, kind, table, --table->count);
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
        page_table_drop(model, kind, table, --table->count);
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
        if (!page_table_grow(model, kind, table, needed, error) ||
            !page_table_extend(model, kind, table, needed, error)) {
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
        page_table_free(&sequence->tables[kind]);
    }
    budget_free(sequence);
}
