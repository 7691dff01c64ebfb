// Requests that arrive together with a common prefix compute it once: a queued job waits for a
// running one to get through what they share, and then finds that in the cache.
#pragma once

#include "engine/state_store.h"

// The running jobs that are reading their prompts. Start one zeroed.
typedef struct {
    size_t count;
    Job *jobs[32];
} Leaders;

// Adds the job if it is one, and there is room.
void leaders_offer(Leaders *leaders, Job *job);
// For a queued job. It also keeps the job's `cached_guess` fresh.
bool follower_must_wait(Job *job, const Leaders *leaders, StateStore *store);
void follower_stop_waiting(Job *job);
