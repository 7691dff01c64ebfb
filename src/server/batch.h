// Several replies read as one run of events, with their choices numbered in order.
// They are generated together, and read one after another.
#pragma once

#include "chat/reply.h"
#include "server/service.h"

typedef struct {
    const Service *service; // Is told of each reply's first token and end.
    Reply **replies;        // NULL once read to the end.
    size_t reply_count;
    size_t choices; // Of each reply.
    bool *finished; // [reply_count * choices]
    size_t current;
    bool current_has_token;
    ReplyEvent echo; // A prompt that is being handed to each of its choices.
    size_t echoes_left;
    ReplyUsage usage; // Of the replies that were freed.
} Batch;

// The requests agree on `choices`, which is set. After a failure there is nothing to stop.
bool batch_start(Batch *batch, const Service *service, Assistant *assistant,
                 const ReplyRequest *requests, size_t count, Arena *arena, Error *error);
// As reply_next, but a REPLY_PROMPT comes as a REPLY_TEXT for each choice, and REPLY_WAITING names
// a choice that is unfinished, if there is one.
ReplyEventKind batch_next(Batch *batch, double timeout, ReplyEvent *event, Error *error);
// Of all the prompts together. Call it before batch_stop.
JobProgress batch_progress(const Batch *batch);
// Cancels what is left, which completes `usage`. It may be called again.
void batch_stop(Batch *batch);

static inline size_t batch_choice_count(const Batch *batch) {
    return batch->reply_count * batch->choices;
}
