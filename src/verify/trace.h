// What one way of running the model gave at each position of the two replies, and how two such
// records compare.
#pragma once

#include "base/arena.h"
#include "engine/sampling.h"

typedef enum {
    REPLY_GREEDY,
    REPLY_SEEDED,
    REPLY_KINDS,
} ReplyKind;

// What every run is asked for.
typedef struct {
    const int32_t *prompt;
    size_t prompt_length;
    size_t reply_length; // At least 2.
    Sampling sampling[REPLY_KINDS];
} Exercise;

// Each array has an entry for each token of the reply.
typedef struct {
    int32_t *tokens;  // That went on into the context.
    int32_t *picks;   // That the run sampled. They differ only where a replay was given others.
    uint64_t *hashes; // Of the rows of logits.
    float *gaps;      // How far the token's logit is below the top one. Only a replay has them.
} ReplyTrace;

typedef struct {
    size_t length;
    ReplyTrace replies[REPLY_KINDS];
} Trace;

typedef enum {
    TRACES_SAME,
    TRACES_DIFFER_IN_LOGITS,
    TRACES_DIFFER_IN_PICK,
    TRACES_PART, // They agree until their contexts differ, after which nothing can be said.
} Agreement;

typedef struct {
    Agreement agreement;
    ReplyKind reply; // Unless they are the same: where they first are not.
    size_t index;
} Comparison;

// "greedy" or "seeded".
const char *reply_name(ReplyKind kind);

bool trace_init(Trace *trace, Arena *arena, size_t length, Error *error);
// Of all its rows of logits.
uint64_t trace_hash(const Trace *trace);
Comparison trace_compare(const Trace *trace, const Trace *reference);
