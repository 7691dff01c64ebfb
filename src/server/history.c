#include "server/history.h"

#include <stdio.h>

History history_begin(Arena *arena) {
    Buffer empty = {.budget = arena->budget};
    return (History){.arena = arena,
                     .messages = empty,
                     .tools = empty,
                     .content = empty,
                     .reasoning = empty,
                     .calls = empty,
                     .separator = "\n"};
}

void history_free(History *history) {
    buffer_free(&history->messages);
    buffer_free(&history->tools);
    buffer_free(&history->content);
    buffer_free(&history->reasoning);
    buffer_free(&history->calls);
}

// Moves a buffer's bytes into the arena.
static Slice keep(History *history, Buffer *buffer) {
    Error error;
    Slice bytes = buffer_slice(buffer);
    if (bytes.length > 0) {
        bytes.bytes = arena_copy(history->arena, bytes.bytes, bytes.length, &error);
        buffer_truncate(buffer, 0);
    } else {
        bytes.bytes = NULL;
    }
    history->failed |= buffer->failed || (bytes.length > 0 && !bytes.bytes);
    return bytes;
}

static void close_message(History *history) {
    if (!history->is_open) {
        return;
    }
    Slice calls = keep(history, &history->calls);
    Message message = {
        .role = history->role,
        .content = keep(history, &history->content),
        .reasoning = keep(history, &history->reasoning),
        .calls = (const PastCall *)calls.bytes,
        .call_count = calls.length / sizeof(PastCall),
        .call_id = history->call_id,
    };
    buffer_append(&history->messages, &message, sizeof message);
    history->is_open = false;
    history->call_id = (Slice){0};
}

static void open_message(History *history, Role role) {
    if (history->role != role) {
        close_message(history);
    }
    history->is_open = true;
    history->role = role;
}

static void join(Buffer *joined, const char *separator, Slice text) {
    if (joined->length > 0 && text.length > 0) {
        buffer_append_text(joined, separator);
    }
    buffer_append(joined, text.bytes, text.length);
}

void history_add_tool(History *history, Tool tool) {
    buffer_append(&history->tools, &tool, sizeof tool);
}

void history_add_text(History *history, Role role, Slice text) {
    open_message(history, role);
    join(&history->content, history->separator, text);
    history->separator = "\n";
}

void history_add_reasoning(History *history, Slice text) {
    open_message(history, ROLE_ASSISTANT);
    join(&history->reasoning, "\n", text);
}

void history_add_call(History *history, PastCall call) {
    open_message(history, ROLE_ASSISTANT);
    buffer_append(&history->calls, &call, sizeof call);
}

void history_add_result(History *history, Slice call_id) {
    close_message(history);
    open_message(history, ROLE_TOOL);
    history->call_id = call_id;
}

void history_add_omission(History *history, Role role, const char *what) {
    char note[96];
    snprintf(note, sizeof note, "[%s left out: this model reads only text]", what);
    history_add_text(history, role, slice_of(note));
}

void history_end_message(History *history) {
    history->separator = "\n\n";
}

bool history_finish(History *history, ChatRequest *chat, Error *error) {
    close_message(history);
    Slice messages = keep(history, &history->messages);
    Slice tools = keep(history, &history->tools);
    chat->messages = (const Message *)messages.bytes;
    chat->message_count = messages.length / sizeof(Message);
    chat->tools = (const Tool *)tools.bytes;
    chat->tool_count = tools.length / sizeof(Tool);
    if (chat->tool_count > HISTORY_MAX_TOOLS) {
        return error_set(error, ERROR_INVALID, "there are %zu tools, and the limit is %d",
                         chat->tool_count, HISTORY_MAX_TOOLS);
    }
    return !history->failed || error_set(error, ERROR_MEMORY, "no memory is left for the messages");
}
