#include "engine/event_queue.h"

#include <math.h>
#include <time.h>

#include "base/system.h"

// An event is stored without the unused part of `top`.
#define EVENT_HEAD offsetof(JobEvent, top)

#define LONGEST_SLEEP 3600.0

void event_queue_init(EventQueue *queue, Budget *budget) {
    *queue = (EventQueue){.written = {.budget = budget}, .taken = {.budget = budget}};
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&queue->changed, &attributes);
    pthread_condattr_destroy(&attributes);
    pthread_mutex_init(&queue->lock, NULL);
}

void event_queue_free(EventQueue *queue) {
    buffer_free(&queue->written);
    buffer_free(&queue->taken);
    pthread_cond_destroy(&queue->changed);
    pthread_mutex_destroy(&queue->lock);
}

bool event_queue_push(EventQueue *queue, const JobEvent *event, Error *error) {
    pthread_mutex_lock(&queue->lock);
    buffer_append(&queue->written, event, EVENT_HEAD + event->top_count * sizeof(TokenScore));
    bool ok = buffer_check(&queue->written, error);
    pthread_mutex_unlock(&queue->lock);
    pthread_cond_signal(&queue->changed);
    return ok;
}

void event_queue_fail(EventQueue *queue, const Error *failure) {
    pthread_mutex_lock(&queue->lock);
    queue->failure = *failure;
    pthread_mutex_unlock(&queue->lock);
    pthread_cond_signal(&queue->changed);
}

static void sleep_at_most(EventQueue *queue, double seconds) {
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    int64_t nanoseconds = until.tv_nsec + (int64_t)ceil(fmin(seconds, LONGEST_SLEEP) * 1e9);
    until.tv_sec += nanoseconds / 1000000000;
    until.tv_nsec = nanoseconds % 1000000000;
    pthread_cond_timedwait(&queue->changed, &queue->lock, &until);
}

// False if nothing was written in time. The error's code then tells a failure from a timeout.
static bool take_written(EventQueue *queue, double deadline, Error *failure) {
    pthread_mutex_lock(&queue->lock);
    while (queue->written.length == 0 && queue->failure.code == ERROR_NONE) {
        double left = deadline - system_seconds();
        if (!(left > 0)) {
            break;
        }
        sleep_at_most(queue, left);
    }
    Buffer emptied = queue->taken;
    buffer_truncate(&emptied, 0);
    queue->taken = queue->written;
    queue->written = emptied;
    queue->read_to = 0;
    *failure = queue->failure;
    pthread_mutex_unlock(&queue->lock);
    return queue->taken.length > 0;
}

JobEventKind event_queue_pop(EventQueue *queue, double deadline, JobEvent *event, Error *error) {
    Error failure;
    if (queue->read_to == queue->taken.length && !take_written(queue, deadline, &failure)) {
        *event = (JobEvent){.kind = failure.code == ERROR_NONE ? JOB_WAITING : JOB_FAILED};
        if (event->kind == JOB_FAILED) {
            *error = failure;
        }
        return event->kind;
    }
    const char *stored = queue->taken.bytes + queue->read_to;
    memcpy(event, stored, EVENT_HEAD);
    memcpy(event->top, stored + EVENT_HEAD, event->top_count * sizeof(TokenScore));
    queue->read_to += EVENT_HEAD + event->top_count * sizeof(TokenScore);
    return event->kind;
}
