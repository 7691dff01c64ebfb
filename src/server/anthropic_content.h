// The system prompt, messages and tools of a request in Anthropic's dialect.
#pragma once

#include "chat/chat_request.h"
#include "server/call.h"

// Sets the chat's messages, of which there is at least one, and its tools.
bool anthropic_read_content(Call *call, ChatRequest *chat);
