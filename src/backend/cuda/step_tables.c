#include "backend/cuda/device.h"

#define LIST_ALIGNMENT 16

_Static_assert(DEVICE_STATE_KINDS == STATE_KINDS, "a device row has every kind of page table");

// The rows and the output rows each have a table of each kind for each sequence.
static size_t pages_size(StepLimits limits) {
    size_t entries = 2 * size_div_up(limits.context, KV_PAGE_TOKENS) + 1;
    return size_mul(2 * limits.sequences, entries * sizeof(void *));
}

bool step_tables_reserve(Cuda *cuda, Error *error) {
    StepTables *tables = &cuda->tables;
    // A smaller step may make lists that the rehearsal did not, such as those of its output rows.
    tables->pages_start = 2 * tables->used + 2 * cuda->options.limits.rows * sizeof(DeviceRow);
    tables->size = size_add(tables->pages_start, pages_size(cuda->options.limits));
    step_tables_clear(cuda);
    tables->host = budget_alloc(cuda->options.host_budget, tables->size, error);
    tables->device = tables->host ? cuda->base.alloc(&cuda->base, tables->size, error) : NULL;
    if (tables->device && cuda->driver) {
        tables->pinned = driver_pin(cuda->driver, tables->host, tables->size) != NULL;
    }
    return tables->device != NULL;
}

void step_tables_free(Cuda *cuda) {
    if (cuda->tables.pinned) {
        driver_unpin(cuda->driver, cuda->tables.host);
    }
    budget_free(cuda->tables.host);
    cuda->base.release(&cuda->base, cuda->tables.device);
}

static void upload(Cuda *cuda, size_t start, size_t end) {
    if (end > start) {
        driver_copy(cuda->driver, STREAM_COMPUTE, cuda->tables.device + start,
                    cuda->tables.host + start, end - start);
    }
}

void step_tables_upload(Cuda *cuda) {
    StepTables *tables = &cuda->tables;
    upload(cuda, tables->uploaded, tables->used);
    upload(cuda, tables->pages_start + tables->pages_uploaded,
           tables->pages_start + tables->pages_used);
    tables->uploaded = tables->used;
    tables->pages_uploaded = tables->pages_used;
}

void step_tables_clear(Cuda *cuda) {
    StepTables *tables = &cuda->tables;
    tables->used = 0;
    tables->uploaded = 0;
    tables->pages_used = 0;
    tables->pages_uploaded = 0;
    tables->list_count = 0;
}

static StepList list_at(const Cuda *cuda, size_t offset, bool is_new) {
    if (cuda->rehearses) {
        return (StepList){0};
    }
    return (StepList){cuda->tables.device + offset, is_new ? cuda->tables.host + offset : NULL};
}

StepList step_list(Cuda *cuda, ListKey key, size_t size) {
    StepTables *tables = &cuda->tables;
    for (size_t i = 0; i < tables->list_count; i++) {
        if (memcmp(&tables->lists[i].key, &key, sizeof key) == 0) {
            return list_at(cuda, tables->lists[i].offset, false);
        }
    }
    size_t offset = tables->used;
    size_t end = offset + size_round_up(size, LIST_ALIGNMENT);
    if (!cuda->rehearses && end > tables->pages_start) {
        driver_fail(cuda->driver, "a step needs longer lists than were rehearsed");
        return (StepList){0};
    }
    tables->used = end;
    if (tables->list_count < STEP_MOST_LISTS) {
        tables->lists[tables->list_count].key = key;
        tables->lists[tables->list_count++].offset = offset;
    }
    return list_at(cuda, offset, true);
}

// Copies the part of a table that rows up to `last` can see. The result is indexed like the whole.
static void *const *copy_pages(Cuda *cuda, const Row *last, StateKind kind) {
    StepTables *tables = &cuda->tables;
    void *const *pages = last->pages[kind];
    if (!pages) {
        return NULL;
    }
    size_t end = kind == STATE_RECURRENT ? 1 : last->last_visible / KV_PAGE_TOKENS + 1;
    size_t first = kind == STATE_WINDOW ? end : 0;
    while (first > 0 && pages[first - 1]) {
        first--;
    }
    size_t offset = tables->pages_start + tables->pages_used;
    size_t size = (end - first) * sizeof *pages;
    if (offset + size > tables->size) {
        driver_fail(cuda->driver, "a step has more pages than its limits allow");
        return NULL;
    }
    memcpy(tables->host + offset, pages + first, size);
    tables->pages_used += size;
    return (void *const *)(tables->device + offset) - first;
}

static void fill_run(Cuda *cuda, DeviceRow *out, const Row *rows, size_t count) {
    DeviceRow row = {.run_rows = (uint32_t)count};
    for (StateKind kind = 0; kind < STATE_KINDS; kind++) {
        row.pages[kind] = copy_pages(cuda, &rows[count - 1], kind);
    }
    for (size_t i = 0; i < count; i++) {
        row.token = rows[i].token;
        row.position = rows[i].position;
        row.slot = rows[i].slot;
        row.last_visible = rows[i].last_visible;
        row.place_in_run = (uint32_t)i;
        out[i] = row;
    }
}

const DeviceRow *step_rows(Cuda *cuda, const Row *rows, size_t count) {
    static const char kind = 0;
    StepList list = step_list(cuda, (ListKey){rows, &kind, count}, count * sizeof(DeviceRow));
    for (size_t first = 0, end = 0; list.unfilled && first < count; first = end) {
        while (end < count && rows[end].sequence == rows[first].sequence) {
            end++;
        }
        fill_run(cuda, (DeviceRow *)list.unfilled + first, rows + first, end - first);
    }
    return list.device;
}
