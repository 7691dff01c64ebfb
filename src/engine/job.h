// A job from the inside. Its reader and the engine's thread each hold a reference, and meet only
// in the event queue and the atomic fields.
#pragma once

#include "engine/event_queue.h"
#include "engine/penalties.h"

typedef enum {
    CHOICE_UNBORN, // The first choice is still reading the prompt for it.
    CHOICE_LIVE,
    CHOICE_ENDED,
} ChoiceState;

typedef struct {
    Job *job;
    size_t index;
    atomic_bool closed; // Set by the reader, who wants no more of it.

    // The rest belongs to the engine's thread.
    ChoiceState state;
    Buffer reply; // Its tokens, as int32_t.
    Penalties penalties;
    size_t next_output; // The first position whose logits are still wanted.
    Sequence *sequence; // NULL before it is admitted, and while it is paused.
    size_t refused_at;  // One more than the free bytes when it last found no room, or 0.
} Choice;

struct Job {
    JobRequest request; // Points into the job, but for the biases, which the penalties hold.
    atomic_int references;
    atomic_size_t open_choices;
    EventQueue events;
    double submitted;
    _Atomic double began; // 0 while it is queued.
    atomic_size_t prompt_done;
    atomic_size_t prompt_cached;
    Job *older; // In the scheduler's list. `newer` also links the engine's inbox.
    Job *newer;
    Choice choices[];
};

// Checks and copies the request. The job starts with its reader's reference.
Job *job_create(Budget *budget, const ModelInfo *model, const JobRequest *request, Error *error);
void job_retain(Job *job);
void job_release(Job *job);

// These are for the engine's thread.

// Ends every choice, and tells the reader why.
void job_fail(Job *job, const Error *failure);
// Gives back the choice's share of the model's memory.
void choice_pause(Choice *choice);
void choice_end(Choice *choice);

static inline bool job_has_begun(const Job *job) {
    return atomic_load(&job->began) != 0;
}

// Of the prompt and the reply together.
static inline size_t choice_length(const Choice *choice) {
    return choice->job->request.prompt_length + choice->reply.length / sizeof(int32_t);
}

// How many of its tokens the model has yet to read.
static inline size_t choice_unread(const Choice *choice) {
    return choice_length(choice) - (choice->sequence ? sequence_length(choice->sequence) : 0);
}
