// Replies from a model that this process loads.
#include "base/system.h"
#include "chat/chat.h"
#include "cli/assistant_flags.h"
#include "cli/responder.h"

typedef struct {
    Responder responder;
    const Invocation *invocation;
    Assistant *assistant;
    Arena arena; // Of the reply under way.
    Reply *reply;
} Local;

static bool start(Responder *self, const Message *messages, size_t count, Error *error) {
    Local *local = (Local *)self;
    const Flags *flags = local->invocation->flags;
    Slice stops[FLAG_MAX_REPEATS];
    ReplyRequest request = {.raw = flag_given(flags, FLAG_RAW), .stops = stops};
    for (size_t i = 0; i < flags->repeat_count; i++) {
        if (flags->repeats[i].id == FLAG_STOP) {
            stops[request.stop_count++] = slice_of(flags->repeats[i].text);
        }
    }
    TokenList tokens = {.budget = self->budget};
    bool ok;
    if (request.raw) {
        Slice prompt = messages[count - 1].content;
        ok = assistant_encode_prompt(local->assistant, prompt, &tokens, error);
        request.prompt = tokens.ids;
        request.prompt_length = tokens.count;
    } else {
        ChatRequest chat = {.messages = messages,
                            .message_count = count,
                            .attachments = self->attachments,
                            .attachment_count = self->attachment_count};
        ok = chat_prepare(local->assistant, &chat, &local->arena, &request, error);
    }
    local->reply = ok ? reply_start(local->assistant, &request, error) : NULL;
    token_list_free(&tokens);
    return local->reply != NULL;
}

static ReplyEventKind next(Responder *self, double timeout, ReplyEvent *event, Error *error) {
    return reply_next(((Local *)self)->reply, timeout, event, error);
}

static Prefill prefill(Responder *self) {
    const Local *local = (Local *)self;
    JobProgress progress = reply_progress(local->reply);
    return (Prefill){
        .done_tokens = progress.done,
        .prompt_tokens = progress.total,
        .memory = system_resident_memory(),
        .memory_limit = local->invocation->budget->limit,
        .knows_swap = true,
        .swap = system_swap_used(),
    };
}

static ReplyUsage usage(const Responder *self) {
    return reply_usage(((const Local *)self)->reply);
}

static void end(Responder *self) {
    Local *local = (Local *)self;
    reply_free(local->reply);
    local->reply = NULL;
    arena_free(&local->arena);
}

static void close_local(Responder *self) {
    assistant_close(((Local *)self)->assistant);
    budget_free(self);
}

Responder *responder_open_local(const Invocation *invocation, Error *error) {
    Local *local = budget_alloc(invocation->budget, sizeof *local, error);
    Assistant *assistant = local ? assistant_flags_open(invocation, error) : NULL;
    if (!assistant) {
        budget_free(local);
        return NULL;
    }
    Budget *budget = assistant_budget(assistant);
    *local = (Local){
        .responder = {flag_text(invocation->flags, FLAG_MODEL), budget, start, next, prefill, usage,
                      end, .close = close_local},
        .invocation = invocation,
        .assistant = assistant,
        .arena.budget = budget,
    };
    return &local->responder;
}
