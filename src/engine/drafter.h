// What guesses a choice's next tokens. The model then checks the guesses in one step and keeps
// those that it would have sampled itself, so a drafter cannot change the output.
#pragma once

#include "engine/sampler.h"
#include "models/picks.h"

#define DRAFT_MOST_TOKENS 16
#define DRAFT_GRADES 4

// What a drafter keeps for one choice, as a first member. It is freed when the choice ends or is
// paused, so state that must outlive that belongs in the target's pages.
typedef struct DraftMemory {
    void (*free)(struct DraftMemory *self);
} DraftMemory;

// One choice's part in a round.
typedef struct {
    const int32_t *prompt;
    size_t prompt_length;
    const int32_t *reply;
    size_t reply_length; // At least 1.
    // The target's. It holds all those tokens but the newest. Unless the drafter is free, it owns
    // pages for `most` + 1 more.
    Sequence *sequence;
    DraftMemory **memory; // NULL at first.
    PickRequest pick;     // How the target will sample the token after the newest.
    size_t most;          // From 1 to the drafter's `most_tokens`.

    // The answer, which starts as zeros. It may be shorter than `most`, or empty.
    int32_t drafts[DRAFT_MOST_TOKENS];
    size_t count;
    size_t grade; // Below DRAFT_GRADES. A free drafter's acceptance is measured for each apart.
} DraftRequest;

typedef struct Drafter Drafter;

typedef struct {
    // Runs between two steps of the target, whose logits and picks it may overwrite. There are at
    // most as many requests as the target has outputs. It fails only if a device has; for any
    // other trouble it drafts less.
    bool (*draft)(Drafter *self, DraftRequest *requests, size_t count, Sampler *sampler,
                  Error *error);
    void (*free)(Drafter *self);
} DrafterCalls;

// An implementation has it as its first member.
struct Drafter {
    const DrafterCalls *calls;
    const char *name;
    size_t most_tokens;  // Of a request. From 1 to DRAFT_MOST_TOKENS.
    bool is_free;        // It takes no time to speak of, so it is asked before a depth is chosen.
    size_t most_backlog; // The most tokens that it must read to catch up with a choice.
};

static inline size_t draft_context_length(const DraftRequest *request) {
    return request->prompt_length + request->reply_length;
}

// Of the prompt, the reply and the drafts so far, in one run.
static inline int32_t draft_token_at(const DraftRequest *request, size_t position) {
    if (position < request->prompt_length) {
        return request->prompt[position];
    }
    position -= request->prompt_length;
    return position < request->reply_length ? request->reply[position]
                                            : request->drafts[position - request->reply_length];
}

// For the row of logits that gives the next draft. It has the noise that the target will use
// there, which makes the two agree as often as their distributions allow.
static inline PickRequest draft_next_pick(const DraftRequest *request) {
    PickRequest pick = request->pick;
    pick.position += (uint32_t)request->count;
    return pick;
}

// Accepts NULL.
static inline void drafter_free(Drafter *drafter) {
    if (drafter) {
        drafter->calls->free(drafter);
    }
}
