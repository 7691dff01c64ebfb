// The drafter that a user asked for: its choice, its checks, its place in the plan and its loading.
#pragma once

#include "checkpoint/hub.h"
#include "engine/drafter.h"
#include "text/tokenizer.h"

#define DRAFTING_MODEL_TOKENS 4
#define DRAFTING_HEAD_TOKENS 3
#define DRAFTING_NGRAM_TOKENS 8
#define DRAFTING_CONTEXT 4096

// A zeroed field asks for the default. With several drafters, the first here is used.
typedef struct {
    const char *model; // A folder, or a hub id: none.
    bool mtp;
    bool ngram;
    size_t most_tokens;    // Of a round. More than DRAFT_MOST_TOKENS count as so many.
    size_t context;        // Of the draft model: DRAFTING_CONTEXT, or the target's if that is less.
    const char *mtp_model; // A folder, or a hub id: the head in the target's checkpoint.
    size_t mtp_tokens;     // Replaces `most_tokens` for a head.
    size_t mtp_bits;       // As in ModelOptions.
} DraftOptions;

// Start one zeroed. It must not move.
typedef struct {
    Drafter *drafter; // NULL if none was asked for.
    Model *model;     // The draft model, or NULL.
    Budget budget;    // That model's.
    Path head;        // Where `mtp_model` was found.
} Drafting;

// What is drafted for.
typedef struct {
    Model *model; // Prepared or sketched, and not finished.
    ModelOptions options;
    const Tokenizer *tokenizer; // Or NULL.
    HubOptions hub;             // How it was found.
} DraftTarget;

// Before the target is prepared: gives its steps room for the drafts.
void drafting_ask_room(const DraftOptions *options, ModelOptions *target);
// After that: finds or fetches a head that is a checkpoint of its own, for the target to load.
bool drafting_find_head(Drafting *drafting, const DraftOptions *options, HubOptions hub,
                        ModelOptions *target, Error *error);
// Refuses a drafter that does not suit the target, and takes its memory. It reads no weights.
bool drafting_prepare(Drafting *drafting, const DraftOptions *options, const DraftTarget *target,
                      Error *error);
// After the target is finished.
bool drafting_finish(Drafting *drafting, const Log *log, Error *error);
// After its engine is freed and before its target is. Also after a failure.
void drafting_free(Drafting *drafting);
