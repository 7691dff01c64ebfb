// Runs the replies of one request and sends them, whole or as a stream. It watches the client,
// keeps a silent stream alive and cleans up; a dialect only says how events are written.
#pragma once

#include "chat/reply.h"
#include "server/call.h"

#define GENERATION_MAX_CHOICES 2048 // Over all prompts of a request.

// Events are numbered across prompts: choice `c` of prompt `p` is `p * choices + c`. An echoed
// prompt comes as the first REPLY_TEXT of each of its choices.
typedef struct {
    // A plain response. Each choice is one REPLY_FINISH with all its text, thought, calls and
    // tokens.
    void (*write_whole)(void *dialect, const ReplyEvent *choices, size_t count, ReplyUsage usage,
                        JsonWriter *json);
    // The rest write a stream, in this order. The first must write something.
    void (*write_opening)(void *dialect, size_t choice_count, Buffer *out);
    // Any kind from REPLY_TEXT to REPLY_FINISH, or REPLY_WAITING when a choice needs a keep-alive.
    void (*write_event)(void *dialect, const ReplyEvent *event, Buffer *out);
    // `failure` is NULL if every choice finished.
    void (*write_ending)(void *dialect, ReplyUsage usage, const Failure *failure, Buffer *out);
} Translator;

typedef struct {
    // One for each prompt. They agree on `choices`, which is set, and on `logprobs`.
    const ReplyRequest *requests;
    size_t request_count;
    const char *prompt_field; // Blamed for a prompt that does not fit.
    bool stream;
    const Translator *translator;
    void *dialect;                       // It must live in the call's arena.
    void (*free_dialect)(void *dialect); // Frees what it took while writing. May be NULL.
} GenerationPlan;

bool generation_respond(Call *call, const GenerationPlan *plan);
