// Generates tokens for many callers. One thread runs the model, in steps shared by all live jobs.
// Every call is safe from any thread, but a job belongs to one thread at a time.
#pragma once

#include "engine/constraint.h"
#include "engine/drafter.h"
#include "engine/logprobs.h"
#include "engine/sampling.h"
#include "models/model.h"

#define ENGINE_MAX_CHOICES 128
#define ENGINE_MAX_TOP_LOGPROBS 20
#define ENGINE_PARALLEL 256
#define ENGINE_QUEUE_SIZE 4096
#define ENGINE_CACHE_SIZE ((uint64_t)16 << 30)
#define ENGINE_PATIENCE 30.0

typedef struct Engine Engine;
typedef struct Job Job;

// A zeroed field asks for the default.
typedef struct {
    size_t parallel;   // The most jobs that run at once: what memory allows, up to ENGINE_PARALLEL.
    size_t queue_size; // The most that wait to begin: ENGINE_QUEUE_SIZE.
    size_t cache_memory; // The most bytes that the prompt cache holds: what the budget has left.
    bool no_memory_cache;
    const char *cache_folder; // Where it is also kept on disk: nowhere.
    uint64_t cache_size;      // The most bytes there: ENGINE_CACHE_SIZE.
    // Seconds that the oldest job waits for memory which others than the engine hold, before it
    // fails: ENGINE_PATIENCE.
    double patience;
    Drafter *drafter;   // Borrowed: none. The model must have room for its drafts.
    bool always_drafts; // As many as fit, whatever they gain. For checks and measurements.
} EngineOptions;

typedef struct {
    // Jobs, now. Each is in one of the three.
    size_t queued; // Not begun.
    size_t active;
    size_t paused; // Begun, and waiting for memory.
    // The prompt cache, now.
    size_t cache_entries;
    size_t cache_bytes;  // Beside what running jobs hold.
    size_t disk_entries; // Files.
    uint64_t disk_bytes;
    // Totals since the start.
    uint64_t jobs_begun;
    uint64_t prompt_tokens; // Of those jobs.
    uint64_t cached_tokens; // The part of them that a cache held.
    uint64_t cache_hits;    // Jobs that had any.
    uint64_t disk_hits;     // Entries that were read from disk.
    uint64_t evictions;
    uint64_t pauses;
    uint64_t draft_rounds; // Times that a choice had drafts checked.
    uint64_t draft_tokens;
    uint64_t draft_tokens_accepted;
    uint64_t encodes; // Images and clips that a tower read.
} EngineStats;

// engine_submit copies all of it.
typedef struct {
    const int32_t *prompt;
    size_t prompt_length; // At least 1.
    size_t max_tokens;    // For each choice. Clamped to the room left. 0 only reads the prompt.
    size_t choices;       // At least 1. They share the prompt's work.
    size_t kv_bits;       // 8 or 4, or 0 for the model's own format.
    Sampling sampling;
    const ConstraintSource *constraint; // Or NULL.
    const int32_t *stop_tokens;
    size_t stop_token_count;
    bool logprobs;
    size_t top_logprobs;
    bool hash_logits;  // Each token comes with a hash of the row that it was picked from.
    bool score_prompt; // Send a JOB_PROMPT_TOKEN for each prompt token but the first.
    // For a reader with short timeouts: a JOB_TOKEN that comes within this long of the last event
    // that woke it does not wake it again. It is read at the next waking or timeout.
    double gather_seconds;
    // Where the prompt's messages end, ascending and below its length. The last is the start of the
    // generation prompt. A model that cannot rewind takes snapshots there.
    const size_t *boundaries;
    size_t boundary_count;
    size_t question_end; // The one of them that ends the user's latest message, or 0.
    // In the order of the prompt. engine_submit copies their files, and takes over what media_load
    // has decoded. An item that is not loaded is decoded if a tower must read it.
    PromptMedia *media;
    size_t media_count;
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
    double time;         // When it happened, by system_seconds.
    TokenScore chosen;   // Its logprob is set for a prompt token, or with `logprobs`.
    uint64_t logit_hash; // With `hash_logits`.
    size_t top_count;
    TokenScore top[ENGINE_MAX_TOP_LOGPROBS]; // Most likely first.
} JobEvent;

// How far a job has read its prompt.
typedef struct {
    size_t total;
    size_t done;          // Tokens whose state exists, the cached ones included.
    size_t cached;        // Final once there is a token.
    bool has_begun;       // False while it is queued.
    double queue_seconds; // From submission until it began, or until now.
    size_t drafts;        // That the model has checked, for all choices.
    size_t accepted_drafts;
} JobProgress;

// Makes the disk cache's folder, so that a bad one is refused before a model is loaded.
bool engine_check_cache_folder(const char *folder, Error *error);

// Borrows the model, which nobody else may step until the engine is freed. It takes its
// memory at once, so that a model which is only prepared can plan around it.
Engine *engine_create(Budget *budget, Model *model, const EngineOptions *options, Error *error);
// Once the model is finished, and before any job. It opens the disk cache.
bool engine_start(Engine *engine, const Log *log, Error *error);
// Fails every live and later job with ERROR_CANCELLED.
void engine_shut_down(Engine *engine);
// Its jobs must be freed first. It waits a few seconds at most for the disk cache's writes.
void engine_free(Engine *engine);

EngineStats engine_stats(Engine *engine);
// False, with ERROR_DEVICE, once the device has failed. Every live and later job fails likewise.
bool engine_check(Engine *engine, Error *error);

// Whether engine_submit would accept it.
bool engine_check_bias(const ModelInfo *model, LogitBias bias, Error *error);

// ERROR_CONTEXT_FULL if the prompt leaves no room for a token that is asked for, and
// ERROR_QUEUE_FULL if too many jobs are waiting.
Job *engine_submit(Engine *engine, const JobRequest *request, Error *error);
// Waits up to `timeout` seconds, which may be INFINITY, for the next event and returns its kind.
JobEventKind job_next(Job *job, double timeout, JobEvent *event, Error *error);
// Other threads may call this one too, until the job is freed.
JobProgress job_progress(const Job *job);
// Ends one choice early. None of its events is delivered afterwards.
void job_stop_choice(Job *job, size_t choice);
// Cancels what is left, without waiting for the running step.
void job_free(Job *job);
