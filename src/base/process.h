// Work done in another process, which never outlives this one.
#pragma once

#include <stddef.h>
#include <sys/types.h>

#include "base/buffer.h"

typedef struct {
    pid_t id;   // 0 while none runs.
    int output; // Its standard output.
} Process;

// Starts this same program. `words` follow its name and end with NULL. Its log is discarded.
bool process_start_self(Process *process, Budget *budget, char *const *words, Error *error);
// Appends what it writes within `seconds`, unless `out` is NULL. False once it has closed its
// output.
bool process_read(Process *process, double seconds, Buffer *out);
// The most bytes that it has had in RAM.
size_t process_peak_memory(const Process *process);
// Asks it to end, kills it after `patience` seconds, and waits. Gives the signal that ended it
// before that, or 0. One that does not run is accepted.
int process_stop(Process *process, double patience);

// Runs `work` in a copy of this process, and copies `size` bytes of `state` back. What else it
// takes, such as a GPU's context, goes with the copy. No other thread may be running.
bool process_run_apart(bool (*work)(void *state, Error *error), void *state, size_t size,
                       Error *error);
