// What `serve` prints to standard output for a program that has started it: SwiftLM's events, each
// a JSON object on a line, and the log lines that its scripts match.
// A line is dropped if nobody reads them, so that no request waits for a full pipe.
#pragma once

#include "server/model_pool.h"

Log serve_events_log(void);
void serve_events_ready(ModelPool *pool, uint16_t port);
// Safe in a signal handler.
void serve_events_stopped(void);
void serve_events_failed(const char *reason, const Error *error);
