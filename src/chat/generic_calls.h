// Tools, calls and results as plain text, for a template that has no known syntax for them.
#pragma once

#include "base/buffer.h"
#include "chat/chat_request.h"

// For the system prompt.
void generic_calls_write_tools(const Tool *tools, size_t count, Buffer *out);
// The content of a result, or of a message with calls. `arena` is for working memory.
bool generic_calls_write_message(const Message *message, Arena *arena, Buffer *out, Error *error);
