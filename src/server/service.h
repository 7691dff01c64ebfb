// What all requests share. Only the pool, the metrics and `is_draining` change while the server
// runs.
#pragma once

#include "server/metrics.h"
#include "server/server.h"

// How soon a client that left is noticed.
#define SERVICE_WATCH_SECONDS 0.05

typedef struct {
    ServerOptions options;
    Metrics *metrics;
    int64_t started;           // In Unix time.
    double keep_alive_seconds; // The longest that a stream stays silent.
    atomic_bool is_draining;
} Service;
