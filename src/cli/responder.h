// Whoever writes the replies of `apus run`: a model in this process, or a server.
#pragma once

#include "chat/chat_request.h"
#include "chat/reply.h"
#include "cli/commands.h"

// How the wait for a first token is going. What is not known is 0.
typedef struct {
    size_t done_tokens;
    size_t prompt_tokens;
    size_t memory; // Resident bytes of the process that has the model.
    size_t memory_limit;
    bool knows_swap;
    size_t swap; // Bytes in use on its machine.
} Prefill;

typedef struct Responder Responder;

// It writes one reply at a time.
struct Responder {
    const char *model;
    Budget *budget; // For the conversation too, which must be freed before the responder.
    // With --raw, the last message is the whole prompt.
    bool (*start)(Responder *self, const Message *messages, size_t count, Error *error);
    // As reply_next. Only an event's kind, text and finish are set.
    ReplyEventKind (*next)(Responder *self, double timeout, ReplyEvent *event, Error *error);
    Prefill (*prefill)(Responder *self);
    ReplyUsage (*usage)(const Responder *self);
    // Cancels what is left. It follows every start, even one that failed.
    void (*end)(Responder *self);
    void (*close)(Responder *self);
    // What the messages' marks stand for. The caller sets them.
    const Attachment *attachments;
    size_t attachment_count;
};

Responder *responder_open_local(const Invocation *invocation, Error *error);
// The server at --url.
Responder *responder_open_remote(const Invocation *invocation, Error *error);
