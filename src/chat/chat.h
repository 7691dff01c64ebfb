// From a chat request to the prompt, and to the rules by which its reply is steered and read.
#pragma once

#include "chat/chat_request.h"
#include "chat/reply.h"

// The prompt as text, in `arena`. ERROR_INVALID if there is no template, or it refuses.
bool chat_render(Assistant *assistant, const ChatRequest *chat, Arena *arena,
                 RenderedPrompt *prompt, Error *error);

// Sets the prompt of `request`, whose settings are already there, and all that its reply needs to
// tell thinking and calls from text. That lives in `arena` and points into `chat`'s tools, so both
// must outlive the reply. An error that lies in `tools` or `tool_choice` begins with that name,
// as does an attachment's.
bool chat_prepare(Assistant *assistant, const ChatRequest *chat, Arena *arena,
                  ReplyRequest *request, Error *error);
