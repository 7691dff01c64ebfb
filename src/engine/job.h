// A job from the inside. Its reader and the engine's thread each hold a reference, and meet only
// in the event queue and the atomic fields.
#pragma once

#include "engine/cache/disk_cache.h"
#include "engine/draft_depth.h"
#include "engine/embeddings.h"
#include "engine/event_queue.h"
#include "engine/job_media.h"
#include "engine/penalties.h"
#include "engine/snapshots.h"

typedef enum {
    CHOICE_UNBORN, // The first choice is still reading the prompt for it.
    CHOICE_LIVE,
    CHOICE_ENDED,
} ChoiceState;

// What speculation keeps of a choice.
typedef struct {
    DraftMemory *memory; // Or NULL.
    size_t length;       // The choice's, when the drafter last ran for it.
    Acceptance acceptance[DRAFT_GRADES];
} ChoiceDrafting;

typedef struct Choice {
    Job *job;
    size_t index;
    atomic_bool closed; // Set by the reader, who wants no more of it.

    // The rest belongs to the engine's thread.
    ChoiceState state;
    Buffer reply; // Its tokens, as int32_t.
    Penalties penalties;
    Constraint *constraint; // Or NULL.
    size_t next_output;     // The first position whose logits are still wanted.
    Sequence *sequence;     // NULL before it is admitted, and while it is paused.
    DiskTask *loading;      // Of a longer sequence, which will replace that one.
    size_t known_tokens;    // How many of its tokens the cache knew, with their state or not.
    size_t latest_snapshot;
    Embeddings embeddings; // They come and go with the sequence.
    bool has_advanced;     // Since it got its sequence.
    bool was_refused;      // It found no memory when it last asked.
    ChoiceDrafting drafting;
    struct Choice *next_ready;
} Choice;

struct Job {
    JobRequest request; // Points into the job, but for the biases, which the penalties hold.
    JobMedia media;
    KvCoding coding;
    // The most that one of its sequences may reach, as tokens of the model's own coding.
    size_t longest;
    atomic_int references;
    atomic_size_t open_choices;
    EventQueue events;
    double submitted;
    _Atomic double began; // 0 while it is queued.
    atomic_size_t prompt_done;
    atomic_size_t prompt_cached;
    atomic_size_t drafts;
    atomic_size_t accepted_drafts;

    // The rest belongs to the engine's thread, but for the choices' flags.
    Job *older; // In one of the scheduler's lists. `newer` also links the engine's inbox.
    Job *newer;
    bool has_computed;
    SnapshotPlan snapshots;
    // While it is queued.
    bool is_looked_up;
    size_t cached_guess;
    size_t compared; // No running job shares much more than so many tokens with it.
    Job *leader;     // It waits, with a reference, until this job has read `awaited` tokens.
    size_t awaited;

    Choice choices[];
};

// Checks and copies the request. The job starts with its reader's reference.
Job *job_create(Budget *budget, const ModelInfo *model, const JobRequest *request, Error *error);
void job_retain(Job *job);
void job_release(Job *job);

// These are for the engine's thread.

// Takes the memory for all that a step with up to `most_outputs` rows of logits adds to the job.
bool choice_reserve_output(Choice *choice, size_t most_outputs, Error *error);

// For when it loses its sequence.
void choice_forget_drafts(Choice *choice);

// The scheduler takes its sequence before the next step.
static inline void choice_end(Choice *choice) {
    choice->state = CHOICE_ENDED;
}

static inline bool job_has_begun(const Job *job) {
    return atomic_load(&job->began) != 0;
}

static inline size_t job_longest(const Job *job) {
    return job->longest;
}

// Of the prompt and the reply together.
static inline size_t choice_length(const Choice *choice) {
    return choice->job->request.prompt_length + choice->reply.length / sizeof(int32_t);
}

// How many of its tokens the model has yet to read.
static inline size_t choice_unread(const Choice *choice) {
    return choice_length(choice) - (choice->sequence ? sequence_length(choice->sequence) : 0);
}
