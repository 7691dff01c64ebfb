// Which files the disk cache has, without asking the disk. Its memory is taken once.
#pragma once

#include "base/budget.h"
#include "base/digest.h"

#define DISK_MAX_FILES 65535
#define DISK_NAME_SIZE 80

// Names a part of a sequence by the model and the tokens that it depends on.
typedef struct {
    Digest pages; // Of the model and all whole pages of tokens.
    // Zeros for a page. For a tail, its first byte is one more than the tokens past the last whole
    // page, and the rest is from their digest.
    Digest tail;
} DiskKey;

typedef struct {
    DiskKey key;
    uint64_t size;
    int64_t used;  // In nanoseconds since 1970. The file's time of modification keeps it.
    uint16_t next; // In its bucket: one more than an index, or 0.
} DiskFile;

typedef struct {
    size_t count;
    uint64_t size; // Of the files.
    uint16_t buckets[16384];
    DiskFile files[DISK_MAX_FILES];
} DiskIndex;

DiskKey disk_key_of_tail(Digest pages, const int32_t *rest, size_t count);
void disk_key_name(DiskKey key, char name[DISK_NAME_SIZE]);
bool disk_key_parse(const char *name, DiskKey *key);

static inline bool disk_key_is_tail(DiskKey key) {
    return key.tail.bytes[0] != 0;
}

static inline size_t disk_key_rest(DiskKey key) {
    return key.tail.bytes[0] - 1U;
}

// Pointers to files last until the next removal.

// The key must be new, and the count below DISK_MAX_FILES.
void disk_index_add(DiskIndex *index, DiskFile file);
void disk_index_remove(DiskIndex *index, DiskFile *file);
DiskFile *disk_index_find(DiskIndex *index, DiskKey key);
// The files whose keys have these `pages`, one after another. Start with NULL.
DiskFile *disk_index_next(DiskIndex *index, Digest pages, const DiskFile *previous);
// NULL if there is no file.
DiskFile *disk_index_oldest(DiskIndex *index);
