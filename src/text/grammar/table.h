// Numbers distinct keys from 0, in the order in which they are first seen.
#pragma once

#include <stdint.h>

#include "base/buffer.h"

#define TABLE_FAILED UINT32_MAX

typedef struct {
    Buffer keys;
    Buffer ends;     // A uint32_t for each key.
    uint32_t *slots; // Open addressing: id + 1, or 0.
    size_t slot_count;
    uint32_t count;
    uint64_t seed; // Random, so that no schema can aim its keys at one slot.
} Table;

void table_init(Table *table, Budget *budget);
void table_free(Table *table);

// The key's id, which is the former count if it is new, or TABLE_FAILED.
uint32_t table_add(Table *table, const void *key, size_t size, Error *error);

static inline size_t table_size(const Table *table) {
    return table->keys.capacity + table->ends.capacity + table->slot_count * sizeof *table->slots;
}

// It lasts until the next table_add, and is aligned as the sizes of the keys before it allow.
static inline Slice table_key(const Table *table, uint32_t id) {
    const uint32_t *ends = (const uint32_t *)table->ends.bytes;
    uint32_t start = id > 0 ? ends[id - 1] : 0;
    return (Slice){table->keys.bytes + start, ends[id] - start};
}

// Sorts a buffer of uint32_t and drops repeats, so that equal sets are equal keys.
void words_sort(Buffer *words);

static inline uint32_t *words_of(const Buffer *words) {
    return (uint32_t *)words->bytes;
}

static inline uint32_t words_count(const Buffer *words) {
    return (uint32_t)(words->length / sizeof(uint32_t));
}

static inline void words_push(Buffer *words, uint32_t word) {
    buffer_append(words, &word, sizeof word);
}

static inline uint32_t words_pop(Buffer *words) {
    words->length -= sizeof(uint32_t);
    return words_of(words)[words_count(words)];
}
