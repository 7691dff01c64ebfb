#include "chat/history.h"

#include "base/checked.h"
#include "chat/generic_calls.h"

// Claude Code begins its system prompt with this line, whose value changes with every request.
#define BILLING_LINE "x-anthropic-billing-header:"
#define FURTHEST_RESULT 256 // From its call's place. It bounds the search.

typedef struct {
    const TemplateTraits *traits;
    Arena *arena;
    Error *error;
    Message *messages; // With room for all that can be added.
    size_t count;
    bool ends_in_stand_in; // The last one is the user's only in name.
    Buffer added;          // Text that is still to be joined to the last one's content.
} History;

static Message *last_of(History *history) {
    return history->count > 0 ? &history->messages[history->count - 1] : NULL;
}

static void join_paragraph(Buffer *text, Slice paragraph) {
    buffer_append_text(text, text->length > 0 && paragraph.length > 0 ? "\n\n" : "");
    buffer_append(text, paragraph.bytes, paragraph.length);
}

// Moves the buffer's text into the arena.
static bool keep(History *history, Buffer *text, Slice *kept) {
    Slice slice = buffer_slice(text);
    *kept = slice;
    kept->bytes = buffer_check(text, history->error)
                      ? arena_copy(history->arena, slice.bytes, slice.length, history->error)
                      : NULL;
    buffer_free(text);
    return kept->bytes != NULL;
}

static bool settle(History *history) {
    return (history->added.length == 0 && !history->added.failed) ||
           keep(history, &history->added, &last_of(history)->content);
}

static bool push(History *history, Message message) {
    bool ok = settle(history);
    history->messages[history->count++] = message;
    history->ends_in_stand_in = false;
    return ok;
}

static bool extend_last(History *history, Slice text) {
    if (history->added.length == 0) {
        join_paragraph(&history->added, last_of(history)->content);
    }
    join_paragraph(&history->added, text);
    return true;
}

static bool follows(History *history, Role role) {
    return history->count > 0 && last_of(history)->role == role;
}

// Some templates insist that turns alternate. And a turn of the user's after a result would make
// others drop the thinking before it, and with that the cached prompt.
static bool add_as_user(History *history, Slice text) {
    if (follows(history, ROLE_USER) || follows(history, ROLE_TOOL)) {
        return extend_last(history, text);
    }
    bool ok = push(history, (Message){.role = ROLE_USER, .content = text});
    history->ends_in_stand_in = true;
    return ok;
}

static bool add_system(History *history, Message message) {
    Slice *text = &message.content;
    if (slice_starts_with(*text, BILLING_LINE)) {
        const char *end = memchr(text->bytes, '\n', text->length);
        if (!end) {
            return true;
        }
        *text = (Slice){end + 1, text->length - (size_t)(end + 1 - text->bytes)};
    }
    const TemplateTraits *traits = history->traits;
    if (history->count == 0 ? traits->takes_system : traits->takes_later_system) {
        return push(history, message);
    }
    return follows(history, ROLE_SYSTEM) ? extend_last(history, *text)
                                         : add_as_user(history, *text);
}

static bool add_generic(History *history, Message message) {
    Buffer text = {.budget = history->arena->budget};
    bool ok = generic_calls_write_message(&message, history->arena, &text, history->error);
    ok = keep(history, &text, &message.content) && ok;
    message.call_count = 0;
    return ok && (message.role == ROLE_TOOL ? add_as_user(history, message.content)
                                            : push(history, message));
}

static bool add_calls(History *history, Message message) {
    Preamble preamble =
        message.content.length > 0 ? history->traits->preamble : PREAMBLE_WITH_CALLS;
    Message calls = {
        .role = ROLE_ASSISTANT, .calls = message.calls, .call_count = message.call_count};
    if (preamble == PREAMBLE_APART) {
        message.call_count = 0;
        return push(history, message) && push(history, calls);
    }
    if (preamble == PREAMBLE_IN_THOUGHT) {
        Buffer thought = {.budget = history->arena->budget};
        join_paragraph(&thought, message.reasoning);
        join_paragraph(&thought, message.content);
        return keep(history, &thought, &calls.reasoning) && push(history, calls);
    }
    return push(history, message);
}

// Makes each call a turn, followed by its result. The results are in the order of the calls.
static bool add_calls_singly(History *history, const Message *message, size_t result_count) {
    const Message *result = message + 1;
    const Message *end = result + result_count;
    bool ok = true;
    for (size_t i = 0; ok && i < message->call_count; i++) {
        Message single = i == 0 ? *message : (Message){.role = ROLE_ASSISTANT};
        single.calls = &message->calls[i];
        single.call_count = 1;
        ok = add_calls(history, single);
        if (ok && result < end && slice_equal(result->call_id, single.calls->id)) {
            ok = push(history, *result++);
        }
    }
    while (ok && result < end) {
        ok = push(history, *result++);
    }
    return ok;
}

// Gemma's templates skip a result that does not directly follow calls or other results.
static bool would_be_lost(History *history, const Message *message) {
    bool is_attached = follows(history, ROLE_TOOL) ||
                       (follows(history, ROLE_ASSISTANT) && last_of(history)->call_count > 0);
    return history->traits->calls == CALLS_GEMMA && message->role == ROLE_TOOL && !is_attached;
}

// Adds the message at `*next`, and moves past it and any that went with it.
static bool add_next(History *history, const Message **next, const Message *end) {
    const Message *message = (*next)++;
    bool is_of_calls = message->role == ROLE_TOOL || message->call_count > 0;
    if (message->role == ROLE_SYSTEM) {
        return add_system(history, *message);
    }
    if ((is_of_calls && history->traits->calls == CALLS_GENERIC) ||
        would_be_lost(history, message)) {
        return add_generic(history, *message);
    }
    if (message->call_count > 1 && !history->traits->takes_parallel_calls) {
        while (*next < end && (*next)->role == ROLE_TOOL) {
            ++*next;
        }
        return add_calls_singly(history, message, (size_t)(*next - message - 1));
    }
    if (message->role == ROLE_USER && history->ends_in_stand_in) {
        return extend_last(history, message->content);
    }
    return message->call_count > 0 ? add_calls(history, *message) : push(history, *message);
}

static bool declare_tools(History *history, ChatRequest *chat) {
    Buffer text = {.budget = history->arena->budget};
    Slice declaration;
    generic_calls_write_tools(chat->tools, chat->tool_count, &text);
    chat->tool_count = 0;
    return keep(history, &text, &declaration) &&
           (history->count > 0
                ? extend_last(history, declaration)
                : add_system(history, (Message){.role = ROLE_SYSTEM, .content = declaration}));
}

static void order_results(const Message *asking, Message *results, size_t count) {
    size_t placed = 0;
    for (size_t i = 0; i < asking->call_count; i++) {
        for (size_t at = placed; at < size_min(count, placed + FURTHEST_RESULT); at++) {
            if (slice_equal(results[at].call_id, asking->calls[i].id)) {
                Message found = results[at];
                results[at] = results[placed];
                results[placed++] = found;
                break;
            }
        }
    }
}

// Most templates show no ids, so only its place tells the model which call a result answers.
static const Message *with_results_in_order(const ChatRequest *chat, Arena *arena, Error *error) {
    size_t count = chat->message_count;
    Message *messages = arena_alloc(arena, size_mul(count, sizeof *messages), error);
    size_t results = 0; // That directly follow message `i`.
    for (size_t i = count; messages && i-- > 0;) {
        messages[i] = chat->messages[i];
        order_results(&messages[i], &messages[i + 1], results);
        results = messages[i].role == ROLE_TOOL ? results + 1 : 0;
    }
    return messages;
}

// As when an agent has compacted its history, or gives a task only as a system prompt.
static bool lacks_user(History *history, const ChatRequest *chat) {
    for (size_t i = 0; i < chat->message_count; i++) {
        if (chat->messages[i].role == ROLE_USER) {
            return false;
        }
    }
    const TemplateTraits *traits = history->traits;
    return !follows(history, ROLE_USER) &&
           (chat->tool_count > 0 ? traits->needs_user_for_tools : traits->needs_user);
}

bool history_adapt(const TemplateTraits *traits, ChatRequest *chat, Arena *arena, Error *error) {
    const Message *next = with_results_in_order(chat, arena, error);
    if (!next) {
        return false;
    }
    const Message *end = next + chat->message_count;
    size_t most = chat->message_count + 2; // The tools' declaration and a user's turn.
    for (size_t i = 0; i < chat->message_count; i++) {
        most += next[i].call_count;
    }
    History history = {traits, arena, error, .added.budget = arena->budget};
    history.messages = arena_alloc(arena, size_mul(most, sizeof(Message)), error);
    bool ok = history.messages != NULL;
    while (ok && next < end && next->role == ROLE_SYSTEM) {
        ok = add_next(&history, &next, end);
    }
    if (ok && traits->calls == CALLS_GENERIC && chat->tool_count > 0) {
        ok = declare_tools(&history, chat);
    }
    if (ok && lacks_user(&history, chat)) {
        ok = push(&history, (Message){.role = ROLE_USER});
    }
    while (ok && next < end) {
        ok = add_next(&history, &next, end);
    }
    ok = ok && settle(&history);
    buffer_free(&history.added);
    chat->messages = history.messages;
    chat->message_count = history.count;
    return ok;
}
