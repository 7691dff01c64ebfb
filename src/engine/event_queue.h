// Carries a job's events from the engine's thread to its reader. The writer never waits: events
// pile up, in a few bytes each, until they are read.
#pragma once

#include "base/buffer.h"
#include "engine/doorbell.h"
#include "engine/engine.h"

typedef struct {
    Doorbell bell;
    double gather_seconds; // As in JobRequest.
    double quiet_until;    // The writer's own.
    pthread_mutex_t lock;  // Guards what follows.
    Buffer written;
    size_t read_to;
    Error failure;
} EventQueue;

void event_queue_init(EventQueue *queue, Budget *budget, double gather_seconds);
void event_queue_free(EventQueue *queue);

// Takes the memory for `count` pushes, of events with up to `top_count` alternatives.
bool event_queue_reserve(EventQueue *queue, size_t count, size_t top_count, Error *error);
bool event_queue_push(EventQueue *queue, const JobEvent *event, Error *error);
// The reader sees this after the events before it. It needs no memory.
void event_queue_fail(EventQueue *queue, const Error *failure);

// Gives the next event, JOB_FAILED, or JOB_WAITING once system_seconds passes `deadline`.
JobEventKind event_queue_pop(EventQueue *queue, double deadline, JobEvent *event, Error *error);
