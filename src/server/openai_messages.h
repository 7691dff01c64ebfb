// Translates OpenAI's messages and tools into the conversation that templates expect.
#pragma once

#include "chat/chat_template.h"
#include "server/call.h"

// The conversation lives in the call's arena, and points into the body.
bool openai_read_conversation(const Call *call, Conversation *conversation);
