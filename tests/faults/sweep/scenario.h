// A server's life, from loading through one request to its end, with one call failing in it.
#pragma once

#include "base/arena.h"
#include "support/tiny_checkpoint.h"

typedef struct {
    const char *name;
    const char *config; // These two are under tests/.
    const char *request;
    const char *route;
    bool spares_loading; // Another scenario loads the same.
    bool asks_system;    // For the memory limit and the number of threads, as without flags.
    bool sees;
    bool hears;
    bool drafts;
    bool has_head;
    bool streams_experts;
    bool caches_on_disk; // The server then has a second life, which reads what the first wrote.
} Scenario;

typedef struct {
    const Scenario *scenario;
    Budget budget; // The test's own.
    Arena arena;
    TinyCheckpoint checkpoint;
    Path cache;
    Path head;
    Slice request;
    Buffer expected;   // The gist of the answer when nothing fails.
    size_t call_count; // Likewise. Threads make it vary a little.
    bool is_rehearsal;
    bool has_fault;
} Stage;

// Rehearses the scenario, with nothing failing. False if even that goes wrong.
bool stage_open(Stage *stage, const Scenario *scenario);
void stage_close(Stage *stage);
// Fails the call of that number. The outcome must be an error or the right answer, the next request
// must get the right answer, and nothing may leak. Otherwise it prints why, and returns false.
bool stage_play(Stage *stage, size_t number);
