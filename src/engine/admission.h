// Decides whether a job may join the queue, from what the scheduler last said of itself.
// Every call is safe from any thread.
#pragma once

#include "engine/job.h"

typedef struct {
    Budget *budget;
    const Model *model;
    size_t parallel;
    size_t queue_size;

    // The scheduler holds it while it hands out memory. Until it is done, the budget is also
    // charged for jobs that turn out not to fit.
    pthread_mutex_t allotting;

    pthread_mutex_t lock; // Guards what follows.
    EngineStats stats;
    uint64_t accepted;
    uint64_t dequeued;
    bool lacks_memory;
    size_t cache_overhead;
    size_t longest;          // Of the jobs that the scheduler has,
    size_t longest_arriving; // and of those on their way to it.
} Admission;

typedef struct {
    EngineStats stats; // But for `queued`.
    uint64_t received; // Jobs that have reached the scheduler.
    uint64_t dequeued; // Those of them that have begun, or never will.
    bool lacks_memory; // To begin the next.
    size_t longest;    // The most tokens that any of its jobs may reach.
    size_t cache_overhead;
} SchedulerReport;

void admission_init(Admission *admission, Budget *budget, const Model *model,
                    const EngineOptions *options);
void admission_free(Admission *admission);

// Counts the job as queued, or gives ERROR_QUEUE_FULL.
bool admission_accept(Admission *admission, const Job *job, Error *error);
void admission_update(Admission *admission, const SchedulerReport *report);
// The memory that is free once the scheduler has handed out its own. It waits for no step.
size_t admission_settled_left(Admission *admission);
// The memory that would be free with no sequence running or cached.
size_t admission_room(Admission *admission);
EngineStats admission_stats(Admission *admission);
