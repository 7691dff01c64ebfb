// What steers a choice's sampling: a grammar, a thinking budget, or one around the other.
// It sees only the reply's tokens, so batching, pausing, caching and drafts cannot affect it.
#pragma once

#include <stdint.h>

#include "base/budget.h"

#define CONSTRAINT_UNFORCED (-1)

typedef struct Constraint Constraint;

// Only the engine's thread calls these, but for `free`. A failure fails the job.
typedef struct {
    // Takes the memory for the next token, at a time when the engine can still make room.
    bool (*reserve)(Constraint *self, Error *error);
    // Gives back what memory it can, because its choice is paused or has ended.
    void (*shrink)(Constraint *self);
    // The token that must come next, or CONSTRAINT_UNFORCED. It overrules the two below.
    int32_t (*forced)(const Constraint *self);
    // Agrees with the mask.
    bool (*allows)(Constraint *self, int32_t token, bool *allowed, Error *error);
    // Bit t % 64 of word t / 64 is set if token t is allowed, and NULL allows all. It lasts until
    // the next call.
    bool (*mask)(Constraint *self, const uint64_t **mask, Error *error);
    // Every token of the reply, but for the stop token that ends it.
    bool (*accept)(Constraint *self, int32_t token, Error *error);
    void (*free)(Constraint *self);
} ConstraintCalls;

// The state of one choice. An implementation has it as its first member.
struct Constraint {
    const ConstraintCalls *calls;
};

// What goes in with a request, also as a first member. engine_submit starts a state for each
// choice. That may outlive the request and its reader, so it must copy what it needs.
typedef struct ConstraintSource {
    Constraint *(*start)(const struct ConstraintSource *self, Budget *budget, Error *error);
} ConstraintSource;

// These two accept NULL.
static inline void constraint_shrink(Constraint *constraint) {
    if (constraint) {
        constraint->calls->shrink(constraint);
    }
}

static inline void constraint_free(Constraint *constraint) {
    if (constraint) {
        constraint->calls->free(constraint);
    }
}
