// Streams routed experts from a checkpoint's own files into a cache.
#pragma once

#include "backend/backend.h"
#include "backend/expert_source.h"
#include "base/log.h"
#include "models/stored_matrix.h"

typedef struct {
    const ExpertBank *bank;
    const StoredMatrix *stored[EXPERT_MATRICES]; // Each [the bank's count]. NULL in a dry run.
    bool is_resident;                            // On a GPU, so that it is never asked for.
} StoredBank;

// Since the store was opened. An expert counts once a step and layer, however many rows chose it.
typedef struct {
    uint64_t hits;
    uint64_t misses;
    uint64_t bytes_read;
    uint64_t miss_nanoseconds; // That steps spent waiting for the misses and laying them out.
} ExpertStats;

typedef struct ExpertStore ExpertStore;

// Takes all the memory that does not depend on the cache's size, and touches no file. banks[i] has
// index i. They, and the checkpoint behind them, must outlive the store.
ExpertStore *expert_store_create(Budget *budget, Backend *backend, const StoredBank *banks,
                                 size_t bank_count, Error *error);
void expert_store_free(ExpertStore *store);

// What the budget is charged for the smallest cache that works, and for one that holds everything.
size_t expert_store_least_cache(const ExpertStore *store);
size_t expert_store_most_cache(const ExpertStore *store);
// Takes a cache that costs at most `size`, untouched, and returns what it cost, or 0.
size_t expert_store_reserve_cache(ExpertStore *store, size_t size, Error *error);
// Between steps: makes it cost at most `size`, which is not below the least.
void expert_store_shrink_cache(ExpertStore *store, size_t size);

// Opens the files and starts the readers.
bool expert_store_open(ExpertStore *store, const Log *log, Error *error);

ExpertSource *expert_store_source(ExpertStore *store);
// False if a read has failed since the last call. The store can be used again afterwards.
bool expert_store_check(ExpertStore *store, Error *error);
// Safe from any thread.
ExpertStats expert_store_stats(const ExpertStore *store);
