#include "models/state_cost.h"

#include "base/checked.h"
#include "models/loaded.h"

size_t page_of(StateKind kind, size_t slot) {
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

size_t host_page_cost(const Model *model, StateKind kind, KvCoding coding) {
    size_t size = model->sides[SIDE_HOST].page_sizes[coding][kind];
    size_t notes = model->sides[SIDE_GPU].page_sizes[coding][kind] ? 2 : 1;
    return size_add(size ? budget_cost(size) : 0, notes * budget_cost(sizeof(size_t)));
}

size_t page_cost(const Model *model, StateKind kind, KvCoding coding) {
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
