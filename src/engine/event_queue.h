// Carries a job's events from the engine's thread to its reader. The writer never waits: events
// pile up, in a few bytes each, until they are read.
#pragma once

#include <pthread.h>

#include "base/buffer.h"
#include "engine/engine.h"

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    Buffer written; // Under the lock, as is the failure.
    Error failure;
    Buffer taken; // The reader's own: it takes all that was written at once.
    size_t read_to;
} EventQueue;

void event_queue_init(EventQueue *queue, Budget *budget);
void event_queue_free(EventQueue *queue);

bool event_queue_push(EventQueue *queue, const JobEvent *event, Error *error);
// The reader sees this after the events before it. It needs no memory.
void event_queue_fail(EventQueue *queue, const Error *failure);

// Gives the next event, JOB_FAILED, or JOB_WAITING once system_seconds passes `deadline`.
JobEventKind event_queue_pop(EventQueue *queue, double deadline, JobEvent *event, Error *error);
