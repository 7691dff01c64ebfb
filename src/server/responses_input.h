// The instructions, input items and tools of a Responses request.
#pragma once

#include "server/call.h"
#include "server/responses_tools.h"

// Sets the chat's messages, its tools and the choice among them. Items may add to `tools`.
bool responses_read_input(Call *call, Toolset *tools, ChatRequest *chat);
