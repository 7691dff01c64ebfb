// The prompt cache on disk. A thread of its own does all that could wait for the disk. Sequences
// stay with the engine's thread, which makes every call here, and between steps copies the pieces
// that the disk's thread asks for.
#pragma once

#include "base/log.h"
#include "engine/doorbell.h"
#include "models/model.h"

typedef struct DiskCache DiskCache;
typedef struct DiskTask DiskTask;

typedef enum {
    DISK_IDLE,
    DISK_WRITING,
    DISK_READING, // And perhaps writing later.
} DiskActivity;

// Takes its memory, and leaves the disk alone. `bell` rings whenever it needs disk_cache_serve.
DiskCache *disk_cache_create(Budget *budget, Model *model, uint64_t limit, Doorbell *bell,
                             Error *error);
// For a finished model. Only disk_cache_free may be called without this.
bool disk_cache_open(DiskCache *cache, const char *folder, const Log *log, Error *error);
// Its reads must have been ended. Unfinished writes are given up.
void disk_cache_free(DiskCache *cache);

// Copies the piece that is asked for, if any, and frees finished writes. Fails with ERROR_DEVICE.
bool disk_cache_serve(DiskCache *cache, Error *error);
DiskActivity disk_cache_activity(DiskCache *cache);
void disk_cache_usage(DiskCache *cache, size_t *files, uint64_t *bytes);

// Queues a fork of the tokens' sequence for writing, if there is room.
void disk_cache_save(DiskCache *cache, const int32_t *tokens, const Sequence *sequence);
// Gives up the oldest write, to free its pages. False if there is none.
bool disk_cache_give_up_write(DiskCache *cache);

// The longest start of the tokens that is on disk.
size_t disk_cache_find(DiskCache *cache, KvCoding coding, const int32_t *tokens, size_t count);
// Takes over a sequence that skipped from `known` tokens to a length that was found, and fills it.
// After a failure the sequence is still the caller's.
DiskTask *disk_cache_read(DiskCache *cache, const int32_t *tokens, Sequence *sequence, size_t known,
                          Error *error);
bool disk_cache_is_read(DiskCache *cache, const DiskTask *task);
// Ends a read at any time. Gives the sequence back if it is whole, and otherwise NULL.
Sequence *disk_cache_end_read(DiskCache *cache, DiskTask *task);
