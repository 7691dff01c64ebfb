// A chat request in the shape that templates expect.
#pragma once

#include "chat/chat_request.h"
#include "chat/chat_template.h"

// The conversation lives in `arena`, and points into the request.
bool conversation_build(const ChatRequest *chat, Arena *arena, Conversation *conversation,
                        Error *error);
