// Timed requests to a subject, with prompts of a wanted length in its own tokens.
#pragma once

#include "cli/harness/subject.h"

typedef enum {
    RUN_OK,
    RUN_CHECK_FAILED,
    RUN_MEM_ABORT,
    RUN_ERROR,
} RunStatus;

// A figure that is not known is NAN, or 0 if it is a count.
typedef struct {
    const char *configuration;
    const char *model;
    size_t length; // The prompt tokens that were wanted.
    size_t repeat; // From 1.
    RunStatus status;
    Error reason; // Unless it is RUN_OK.

    ClientStats stats;
    double first_token_seconds;
    double prefill_rate;
    double decode_rate;
    double share_of_compute;   // In prefill.
    double share_of_bandwidth; // In decode.
    size_t peak_memory;
    size_t peak_gpu_memory;

    bool is_checked;
    bool is_recalled;
    size_t lines;
    size_t wanted_lines;
} Run;

typedef struct {
    Subject *subject;
    size_t reply_tokens;
    double timeout;
    bool has_random_weights;
    // The warm-up finds the rest.
    bool takes_extensions; // Fields that OpenAI's own API lacks.
    size_t bare_bytes;     // Of a prompt with no filler,
    size_t bare_tokens;    // and its tokens.
    double bytes_a_token;  // Of filler.
} Trial;

bool trial_warm_up(Trial *trial, Error *error);
// Fills in the figures and checks of a run that has its `length`. False, with `run->reason`, if
// there was no whole reply.
bool trial_run(Trial *trial, Run *run);
