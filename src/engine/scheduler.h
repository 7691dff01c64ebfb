// Decides which jobs run, and when the model steps.
// It belongs to the engine's thread.
#pragma once

#include "engine/admission.h"
#include "engine/state_store.h"

typedef struct Scheduler Scheduler;

// Borrows the store and the admission, to which it reports before each step.
Scheduler *scheduler_create(StateStore *store, Admission *admission, const EngineOptions *options,
                            Error *error);
// It must have no jobs.
void scheduler_free(Scheduler *scheduler);

// Takes over a reference to a job that was accepted.
void scheduler_add(Scheduler *scheduler, Job *job);
// Lets go of the jobs that are over, and runs at most one step of the model. Unless there is news,
// the next call can wait until `*wake_time`, by system_seconds. False if the device has failed.
bool scheduler_step(Scheduler *scheduler, double *wake_time, Error *error);
// Leaves it with no jobs.
void scheduler_fail_all(Scheduler *scheduler, const Error *failure);
