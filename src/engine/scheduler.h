// Decides which rows go into each step and who holds the model's memory.
// It belongs to the engine's thread.
#pragma once

#include "engine/job.h"

typedef struct Scheduler Scheduler;

Scheduler *scheduler_create(Budget *budget, Model *model, const EngineOptions *options,
                            Error *error);
// It must be idle.
void scheduler_free(Scheduler *scheduler);

// These two are safe from any thread.
// Counts a job that is on its way to scheduler_add, or gives ERROR_QUEUE_FULL.
bool scheduler_take_place(Scheduler *scheduler, Error *error);
EngineStats scheduler_stats(Scheduler *scheduler);

// Takes over a reference to a job that has a place.
void scheduler_add(Scheduler *scheduler, Job *job);
bool scheduler_is_idle(const Scheduler *scheduler);
// Lets go of the jobs that are over, and runs at most one step of the model. False if the device
// has failed.
bool scheduler_step(Scheduler *scheduler, Error *error);
// Leaves it idle.
void scheduler_fail_all(Scheduler *scheduler, const Error *failure);
