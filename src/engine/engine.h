// Generates tokens for many callers. One thread runs the model, in steps shared by all live jobs.
// Every call is safe from any thread, but a job belongs to one thread at a time.
#pragma once

#include "engine/logprobs.h"
#include "engine/sampling.h"
#include "models/model.h"

#define ENGINE_MAX_CHOICES 128
#define ENGINE_MAX_TOP_LOGPROBS 20

typedef struct Engine Engine;
typedef struct Job Job;

// engine_submit copies all of it.
typedef struct {
    const int32_t *prompt;
    size_t prompt_length; // At least 1.
    size_t max_tokens;    // For each choice. Clamped to the room left. 0 only reads the prompt.
    size_t choices;       // At least 1. They share the prompt's work.
    Sampling sampling;
    const int32_t *stop_tokens;
    size_t stop_token_count;
    bool logprobs;
    size_t top_logprobs;
    bool score_prompt; // Send a JOB_PROMPT_TOKEN for each prompt token but the first.
} JobRequest;

typedef enum {
    JOB_WAITING,      // Nothing happened within the timeout.
    JOB_PROMPT_TOKEN, // Sent once for all choices, before any JOB_TOKEN.
    JOB_TOKEN,
    JOB_STOP_TOKEN, // The choice ends with this token.
    JOB_LENGTH,     // The choice ends at its limit. There is no token.
    JOB_DONE,       // Every choice has ended or was stopped.
    JOB_FAILED,     // The error says why. Like JOB_DONE, it repeats.
} JobEventKind;

typedef struct {
    JobEventKind kind;
    size_t choice;
    double time;       // When it happened, by system_seconds.
    TokenScore chosen; // Its logprob is set for a prompt token, or with `logprobs`.
    size_t top_count;
    TokenScore top[ENGINE_MAX_TOP_LOGPROBS]; // Most likely first.
} JobEvent;

// Borrows the model, which nobody else may step until the engine is freed.
Engine *engine_create(Budget *budget, Model *model, Error *error);
// Fails every live and later job with ERROR_CANCELLED.
void engine_shut_down(Engine *engine);
// Its jobs must be freed first.
void engine_free(Engine *engine);

// Whether engine_submit would accept it.
bool engine_check_bias(const ModelInfo *model, LogitBias bias, Error *error);

// ERROR_CONTEXT_FULL if the prompt leaves no room for a token that is asked for.
Job *engine_submit(Engine *engine, const JobRequest *request, Error *error);
// Waits up to `timeout` seconds, which may be INFINITY, for the next event and returns its kind.
JobEventKind job_next(Job *job, double timeout, JobEvent *event, Error *error);
// Ends one choice early. None of its events is delivered afterwards.
void job_stop_choice(Job *job, size_t choice);
// Cancels what is left, without waiting for the running step.
void job_free(Job *job);
