// An engine on a tiny model of each kind of state, and its replies beside a plain loop's.
// All but read_answer end the test if they fail, and so belong to the main thread.
#pragma once

#include "engine/engine.h"
#include "support/tiny_checkpoint.h"

typedef enum {
    KIND_PLAIN,
    KIND_WINDOW,
    KIND_RECURRENT,
    KIND_COUNT,
} ModelKind;

enum {
    RIG_CONTEXT = 8192,
    RIG_MOST_REPLY = 40,
    RIG_MOST_CHOICES = 2,
};

typedef struct {
    size_t prefill_size;
    size_t kv_bits;
    const char *device;
    size_t gpu_layers;
    size_t room; // Unless it is 0, the budget is left with what a sequence of so many tokens takes.
    EngineOptions engine;
} RigOptions;

typedef struct {
    Budget budget;
    size_t withheld;
    Model *model;
    Engine *engine; // NULL after rig_load.
    atomic_size_t warnings;
} Rig;

typedef struct {
    size_t cached;
    size_t counts[RIG_MOST_CHOICES];
    TokenScore tokens[RIG_MOST_CHOICES][RIG_MOST_REPLY];
} Answer;

extern TinyCheckpoint rig_checkpoints[KIND_COUNT];

// For cmocka_run_group_tests.
int rig_set_up(void **state);
int rig_tear_down(void **state);

void rig_load(Rig *rig, ModelKind kind, RigOptions options);
void rig_open(Rig *rig, ModelKind kind, RigOptions options);
// Checks that all memory came back.
void rig_close(Rig *rig);
// Until no job is left.
EngineStats rig_await_idle(Rig *rig);

// Different seeds give different first tokens.
void invent_tokens(int32_t *tokens, size_t count, uint64_t seed);
// Sampled, with logprobs.
JobRequest rig_request(const int32_t *prompt, size_t length, size_t max_tokens);
// Reads until the job is over or has given `most` tokens, and frees it.
bool read_answer(Job *job, size_t most, Answer *answer, Error *error);
// Submits a request, and checks its answer on `cold`, which is only loaded.
Answer rig_ask(Rig *rig, Rig *cold, const JobRequest *request);
// Every token and logprob must be what a sequence of its own gives, with nothing cached or shared.
void rig_check_answer(Rig *cold, const JobRequest *request, const Answer *answer);
