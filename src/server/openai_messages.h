// Translates OpenAI's messages and tools into the conversation that templates expect.
#pragma once

#include "chat/chat_template.h"
#include "server/fields.h"

// The conversation lives in `arena`, and points into the body.
bool openai_read_conversation(const Field *body, Arena *arena, Conversation *conversation);
