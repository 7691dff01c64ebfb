// Decides which rows go into each step and who holds the model's memory.
// It belongs to the engine's thread.
#pragma once

#include "engine/job.h"

typedef struct Scheduler Scheduler;

Scheduler *scheduler_create(Budget *budget, Model *model, Error *error);
// It must be idle.
void scheduler_free(Scheduler *scheduler);

// Takes over a reference to the job.
void scheduler_add(Scheduler *scheduler, Job *job);
bool scheduler_is_idle(const Scheduler *scheduler);
// Lets go of the jobs that are over, and runs at most one step of the model.
void scheduler_step(Scheduler *scheduler);
// Leaves it idle.
void scheduler_fail_all(Scheduler *scheduler, const Error *failure);
