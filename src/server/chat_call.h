// A chat request of any dialect, with the server's defaults where it is silent.
#pragma once

#include "chat/chat.h"
#include "server/call.h"

// As chat_render and chat_prepare, in the call's arena. A failure blames `field`.
bool call_render_chat(Call *call, const ChatRequest *chat, const char *field,
                      RenderedPrompt *prompt);
bool call_prepare_chat(Call *call, const ChatRequest *chat, const char *field,
                       ReplyRequest *request);
