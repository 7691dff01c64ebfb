// A reply as Anthropic's message, or as the events of its stream.
#pragma once

#include "chat/reply.h"
#include "server/call.h"

// The request's stop strings must live in the call's arena.
bool anthropic_respond(Call *call, const ReplyRequest *request, bool stream);
