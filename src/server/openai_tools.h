// A chat completion's tools, and which of them the reply may call.
#pragma once

#include "chat/chat_request.h"
#include "server/fields.h"

// The tools live in `arena`, and point into the body.
bool openai_read_tools(const Field *body, Arena *arena, ChatRequest *chat);
