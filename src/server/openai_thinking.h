// The many fields by which clients of OpenAI's dialect speak of thinking.
#pragma once

#include "chat/chat_request.h"
#include "server/fields.h"

bool openai_read_thinking(const Field *body, Thinking *thinking);
