// The messages of a chat in the terminal, and their saved form.
#pragma once

#include "base/json_writer.h"
#include "chat/chat_request.h"

// Start one as `Dialogue dialogue = {.messages.budget = budget}`.
typedef struct {
    Buffer messages; // Of Message. Each owns one block, which starts with its content.
} Dialogue;

static inline const Message *dialogue_messages(const Dialogue *dialogue) {
    return (const Message *)dialogue->messages.bytes;
}

static inline size_t dialogue_count(const Dialogue *dialogue) {
    return dialogue->messages.length / sizeof(Message);
}

static inline bool dialogue_has_system(const Dialogue *dialogue) {
    return dialogue_count(dialogue) > 0 && dialogue_messages(dialogue)->role == ROLE_SYSTEM;
}

// A call that fails leaves the dialogue as it was. Text is copied.
bool dialogue_add(Dialogue *dialogue, Role role, Slice content, Slice reasoning, Error *error);
// Empty text removes the system message.
bool dialogue_set_system(Dialogue *dialogue, Slice text, Error *error);
// Keeps the first `count` messages.
void dialogue_truncate(Dialogue *dialogue, size_t count);
void dialogue_free(Dialogue *dialogue);

// The member "messages", as OpenAI's API has it. Without marks, `attachments` may be NULL.
void dialogue_write_messages(JsonWriter *json, const Message *messages, size_t count,
                             const Attachment *attachments);
// It replaces no file but another saved conversation.
bool dialogue_save(const Dialogue *dialogue, const char *model, const char *path, Error *error);
bool dialogue_load(Dialogue *dialogue, const char *path, Error *error);
