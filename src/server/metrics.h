// What the server counts of its replies. All calls are safe from any thread.
#pragma once

#include <pthread.h>

#include "chat/reply.h"

#define HISTOGRAM_BOUNDS 15

typedef struct {
    const double *bounds;                  // [HISTOGRAM_BOUNDS], rising.
    uint64_t counts[HISTOGRAM_BOUNDS + 1]; // Up to each bound and above the one before it.
    uint64_t count;
    double sum;
} Histogram;

typedef struct {
    double uptime_seconds;
    size_t replies; // Under way or queued.
    uint64_t refusals;
    // Of the replies that have ended.
    uint64_t tokens;
    double working_seconds; // Prefill included.
    Histogram queue_seconds;
    Histogram first_token_seconds;
    Histogram decode_rate; // Of one choice.
} Counts;

typedef struct {
    double time;
    uint64_t bytes;
} ReadSample;

typedef struct {
    pthread_mutex_t lock;
    double started;
    Counts counts;
    ReadSample reads[2]; // The older first.
} Metrics;

void metrics_init(Metrics *metrics);
void metrics_free(Metrics *metrics);

void metrics_begin_reply(Metrics *metrics);
void metrics_end_reply(Metrics *metrics, const ReplyUsage *usage, size_t choices);
void metrics_count_refusal(Metrics *metrics);

Counts metrics_counts(Metrics *metrics);
// Given the total that has been read, the bytes a second since a call at least 10 seconds ago, or
// else since the start.
double metrics_read_rate(Metrics *metrics, uint64_t bytes_read);

// Those that have left the queue. The engine's own count lags a step behind a reply's end.
static inline size_t counts_active(const Counts *counts, const EngineStats *engine) {
    return counts->replies > engine->queued ? counts->replies - engine->queued : 0;
}
