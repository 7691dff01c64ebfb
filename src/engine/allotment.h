// Who holds the model's memory. Before each step the choices ask in order of age. One that lacks
// memory evicts the cache, and then pauses newer ones, newest first; a paused choice is recomputed
// later, to the same bits. So the oldest always advances.
#pragma once

#include "engine/job_list.h"
#include "engine/state_store.h"

// Times are by system_seconds.
typedef struct {
    StateStore *store;
    const JobList *running;
    double patience;
    size_t headroom; // All but the oldest leave this much for requests and their replies.
    uint64_t pauses;
    double retry_time;    // When those that were refused next ask.
    double starved_since; // Of the oldest choice, or 0.

    // Of this round.
    double now;
    bool may_retry;
    size_t supplied;
} Allotment;

// For a time when no job is live, and the model has taken its memory.
void allotment_choose_headroom(Allotment *allotment);
void allotment_begin_round(Allotment *allotment, double now);
// False if the choice must wait, and with it all newer ones, or if its job has failed.
bool allotment_ask(Allotment *allotment, Choice *choice);
// Lets those that were refused ask in the next round.
void allotment_note_release(Allotment *allotment);
