// Builds a chat's messages and tools from the blocks or items in which an API lists them.
// Neighbours of one role become one message: many templates want roles to alternate.
// A failure to allocate is remembered, for builder_finish to report.
#pragma once

#include "base/buffer.h"
#include "chat/chat_request.h"
#include "server/attacher.h"

typedef struct {
    Arena *arena;
    bool failed;
    Buffer messages; // Of Message, without the open one.
    Buffer tools;    // Of Tool.
    Attacher attacher;
    // The open message.
    bool is_open;
    Role role;
    Slice call_id;
    Buffer content;
    Buffer reasoning;
    Buffer calls;          // Of PastCall.
    const char *separator; // What comes before more of its text.
} ChatBuilder;

ChatBuilder builder_begin(Call *call);
// Puts the messages, attachments and tools into `chat`. They live in the arena.
bool builder_finish(ChatBuilder *builder, ChatRequest *chat, Error *error);
void builder_free(ChatBuilder *builder);

// Texts are copied. What a tool or a call points to is not.
void builder_add_tool(ChatBuilder *builder, Tool tool);
void builder_add_text(ChatBuilder *builder, Role role, Slice text);
void builder_add_reasoning(ChatBuilder *builder, Slice text);
void builder_add_call(ChatBuilder *builder, PastCall call);
// Opens a message of ROLE_TOOL, for builder_add_text to fill.
void builder_add_result(ChatBuilder *builder, Slice call_id);
// As attacher_add.
bool builder_add_attachment(ChatBuilder *builder, Role role, const Field *part, MediaKind kind,
                            const Json *source);
// Tells the model that it cannot see a document. A refusal instead would fail every later turn,
// because clients keep such content in their history.
void builder_omit_file(ChatBuilder *builder, Role role);
// More text of the same role is set apart by an empty line, and not just by a newline.
void builder_end_message(ChatBuilder *builder);
