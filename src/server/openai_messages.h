// Translates OpenAI's messages and tools into a chat request.
#pragma once

#include "chat/chat_request.h"
#include "server/call.h"

// The request lives in the call's arena, and points into the body.
bool openai_read_conversation(const Call *call, ChatRequest *chat);
