// A reply as OpenAI's Response object, or as the events of its stream.
#pragma once

#include "chat/reply.h"
#include "server/call.h"
#include "server/responses_tools.h"

bool responses_respond(Call *call, const Toolset *tools, const ReplyRequest *request, bool stream);
