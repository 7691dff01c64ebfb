// Translates OpenAI's messages and tools into a chat request.
#pragma once

#include "chat/chat_request.h"
#include "server/call.h"

// The request lives in the call's arena, and points into the body.
bool openai_read_conversation(Call *call, ChatRequest *chat);

// Whether a part of a chat's message, or of a response's input, is an image or a clip. `source` is
// for attacher_add.
bool openai_find_media(const Json *part, MediaKind *kind, const Json **source);
