// The server that is being measured, one's own or that of --url, under the guard's watch.
#pragma once

#include "base/process.h"
#include "cli/client.h"
#include "cli/harness/configuration.h"
#include "cli/harness/guard.h"

typedef struct {
    ClientServer server;
    const char *model;
    Guard guard;
    bool has_tripped;
    // In bytes, and 0 while they are not known.
    size_t peak_memory;
    size_t peak_gpu_memory;

    Process process;
    char url[32];
    bool reports_memory; // Its /health is Apus's.
    size_t first_swap;   // By that.
    double next_look;
    double next_question;
} Subject;

// The caller sets `server.budget` and `guard` first, and calls subject_stop whatever comes of it.
bool subject_start(Subject *subject, const Configuration *configuration, double timeout,
                   Error *error);
// For a `server` that runs already. `model` may be NULL if it has only one, which is then named in
// `arena`.
bool subject_attach(Subject *subject, const char *model, Arena *arena, Error *error);
// To be called often. False if the guard trips, which kills a server of one's own.
bool subject_watch(Subject *subject, Error *error);
// The same, and it brings the peaks up to date. For between runs.
bool subject_take_stock(Subject *subject, Error *error);
void subject_stop(Subject *subject);
