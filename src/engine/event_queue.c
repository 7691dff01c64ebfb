#include "engine/event_queue.h"

// An event is stored without the unused part of `top`.
static size_t stored_size(size_t top_count) {
    return offsetof(JobEvent, top) + top_count * sizeof(TokenScore);
}

void event_queue_init(EventQueue *queue, Budget *budget, double gather_seconds) {
    *queue = (EventQueue){.gather_seconds = gather_seconds, .written = {.budget = budget}};
    doorbell_init(&queue->bell);
    pthread_mutex_init(&queue->lock, NULL);
}

void event_queue_free(EventQueue *queue) {
    buffer_free(&queue->written);
    doorbell_free(&queue->bell);
    pthread_mutex_destroy(&queue->lock);
}

bool event_queue_reserve(EventQueue *queue, size_t count, size_t top_count, Error *error) {
    pthread_mutex_lock(&queue->lock);
    bool ok = buffer_reserve(&queue->written, count * stored_size(top_count), error);
    pthread_mutex_unlock(&queue->lock);
    return ok;
}

bool event_queue_push(EventQueue *queue, const JobEvent *event, Error *error) {
    pthread_mutex_lock(&queue->lock);
    buffer_append(&queue->written, event, stored_size(event->top_count));
    bool ok = buffer_check(&queue->written, error);
    pthread_mutex_unlock(&queue->lock);
    if (event->kind != JOB_TOKEN || event->time >= queue->quiet_until) {
        queue->quiet_until = event->kind == JOB_TOKEN ? event->time + queue->gather_seconds : 0;
        doorbell_ring(&queue->bell);
    }
    return ok;
}

void event_queue_fail(EventQueue *queue, const Error *failure) {
    pthread_mutex_lock(&queue->lock);
    queue->failure = *failure;
    pthread_mutex_unlock(&queue->lock);
    doorbell_ring(&queue->bell);
}

static void read_event(EventQueue *queue, JobEvent *event) {
    const char *stored = queue->written.bytes + queue->read_to;
    memcpy(event, stored, stored_size(0));
    memcpy(event->top, stored + stored_size(0), event->top_count * sizeof(TokenScore));
    queue->read_to += stored_size(event->top_count);
    if (queue->read_to > queue->written.length / 2) {
        buffer_consume(&queue->written, queue->read_to);
        queue->read_to = 0;
    }
}

static JobEventKind pop_at_once(EventQueue *queue, JobEvent *event, Error *error) {
    pthread_mutex_lock(&queue->lock);
    if (queue->read_to < queue->written.length) {
        read_event(queue, event);
    } else if (queue->failure.code != ERROR_NONE) {
        *event = (JobEvent){.kind = JOB_FAILED};
        *error = queue->failure;
    } else {
        *event = (JobEvent){.kind = JOB_WAITING};
    }
    pthread_mutex_unlock(&queue->lock);
    return event->kind;
}

JobEventKind event_queue_pop(EventQueue *queue, double deadline, JobEvent *event, Error *error) {
    while (pop_at_once(queue, event, error) == JOB_WAITING &&
           doorbell_wait(&queue->bell, deadline)) {
    }
    return event->kind;
}
