#include "text/grammar/table.h"

#include <stdlib.h>
#include <xxhash.h>

#include "base/checked.h"
#include "base/system.h"

#define FEWEST_SLOTS 64

void table_init(Table *table, Budget *budget) {
    *table = (Table){.keys.budget = budget, .ends.budget = budget, .seed = system_entropy()};
}

void table_free(Table *table) {
    buffer_free(&table->keys);
    buffer_free(&table->ends);
    budget_free(table->slots);
}

static uint32_t *find_slot(const Table *table, Slice key) {
    size_t place = XXH3_64bits_withSeed(key.bytes, key.length, table->seed);
    for (;; place++) {
        uint32_t *slot = &table->slots[place & (table->slot_count - 1)];
        if (*slot == 0 || slice_equal(table_key(table, *slot - 1), key)) {
            return slot;
        }
    }
}

static bool grow(Table *table, Error *error) {
    size_t count = size_max(FEWEST_SLOTS, 2 * table->slot_count);
    uint32_t *slots = budget_alloc(table->keys.budget, count * sizeof *slots, error);
    if (!slots) {
        return false;
    }
    budget_free(table->slots);
    table->slots = slots;
    table->slot_count = count;
    for (uint32_t id = 0; id < table->count; id++) {
        *find_slot(table, table_key(table, id)) = id + 1;
    }
    return true;
}

uint32_t table_add(Table *table, const void *key, size_t size, Error *error) {
    if (table->count >= table->slot_count / 2 && !grow(table, error)) {
        return TABLE_FAILED;
    }
    uint32_t *slot = find_slot(table, (Slice){key, size});
    if (*slot == 0) {
        if (!buffer_reserve(&table->keys, size, error) ||
            !buffer_reserve(&table->ends, sizeof(uint32_t), error)) {
            return TABLE_FAILED;
        }
        buffer_append(&table->keys, key, size);
        words_push(&table->ends, (uint32_t)table->keys.length);
        *slot = ++table->count;
    }
    return *slot - 1;
}

static int compare_words(const void *left, const void *right) {
    uint32_t a = *(const uint32_t *)left;
    uint32_t b = *(const uint32_t *)right;
    return (a > b) - (a < b);
}

void words_sort(Buffer *words) {
    uint32_t *list = words_of(words);
    uint32_t count = words_count(words);
    if (count < 2) {
        return;
    }
    qsort(list, count, sizeof *list, compare_words);
    size_t kept = 1;
    for (size_t i = 1; i < count; i++) {
        if (list[i] != list[kept - 1]) {
            list[kept++] = list[i];
        }
    }
    buffer_truncate(words, kept * sizeof *list);
}
