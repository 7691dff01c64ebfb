// Where choices get their sequences, and where those go afterwards: the prompt cache in memory and
// on disk. What is cached always gives way to what runs. It belongs to the engine's thread.
#pragma once

#include "engine/job.h"

typedef struct {
    Budget *budget;
    Model *model;
    bool rewinds;
    PromptCache *memory; // Either may be NULL.
    size_t memory_limit;
    DiskCache *disk;
    uint64_t disk_hits;
    uint64_t evictions;
} StateStore;

// Call state_store_free even if this fails.
bool state_store_init(StateStore *store, Budget *budget, Model *model, const EngineOptions *options,
                      Doorbell *bell, Error *error);
void state_store_free(StateStore *store);

// How many tokens of the job's prompt are in memory, and on disk.
size_t state_store_peek(StateStore *store, const Job *job);
size_t state_store_peek_disk(StateStore *store, const Job *job);
// Gives the choice a sequence, if it has none, and the memory for all its unread tokens and for
// what one step adds to its reply. It evicts for that, and so as to leave `headroom` bytes of the
// budget. The choice may instead be left `loading`; it is then to be asked again.
bool state_store_supply(StateStore *store, Choice *choice, size_t headroom, Error *error);
// After a step that gave the choice `count` rows: takes a snapshot if one is due.
void state_store_note_rows(StateStore *store, Choice *choice, size_t count);
// Takes the choice's sequence, if it has one, into the caches.
void state_store_take_back(StateStore *store, Choice *choice);
// Ends every choice, drops their state, which may be wrong, and tells the reader why.
void state_store_fail_job(StateStore *store, Job *job, const Error *failure);

// Evicts something if the failure was for want of memory. True if that is worth another try.
bool state_store_evict_after(StateStore *store, const Error *failure);
// Evicts until the budget has `size` bytes left. False if it never had.
bool state_store_free_up(StateStore *store, size_t size);
// The same for requests that have yet to come. The last entry is what the latest conversation goes
// on from, so it gives way only for a small share of that size.
void state_store_leave_headroom(StateStore *store, size_t size);
// Bytes that evicting everything would free beside pages.
size_t state_store_overhead(const StateStore *store);
// Evicts down to the limit, and returns what the cache holds beside `running` bytes of sequences.
size_t state_store_trim(StateStore *store, size_t running);
