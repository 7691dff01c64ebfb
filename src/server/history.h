// Builds a chat's messages and tools from the blocks or items in which an API lists them.
// Neighbours of one role become one message: many templates want roles to alternate.
// A failure to allocate is remembered, for history_finish to report.
#pragma once

#include "base/buffer.h"
#include "chat/chat_request.h"

#define HISTORY_MAX_TOOLS 4096

typedef struct {
    Arena *arena;
    bool failed;
    Buffer messages; // Of Message, without the open one.
    Buffer tools;    // Of Tool.
    // The open message.
    bool is_open;
    Role role;
    Slice call_id;
    Buffer content;
    Buffer reasoning;
    Buffer calls;          // Of PastCall.
    const char *separator; // What comes before more of its text.
} History;

History history_begin(Arena *arena);
// Puts the messages and tools into `chat`. They live in the arena.
bool history_finish(History *history, ChatRequest *chat, Error *error);
void history_free(History *history);

// Texts are copied. What a tool or a call points to is not.
void history_add_tool(History *history, Tool tool);
void history_add_text(History *history, Role role, Slice text);
void history_add_reasoning(History *history, Slice text);
void history_add_call(History *history, PastCall call);
// Opens a message of ROLE_TOOL, for history_add_text to fill.
void history_add_result(History *history, Slice call_id);
// Tells the model that it cannot see something, such as an "image". A refusal instead would fail
// every later turn, because clients keep such content in their history.
void history_add_omission(History *history, Role role, const char *what);
// More text of the same role is set apart by an empty line, and not just by a newline.
void history_end_message(History *history);
