// A chat request in the shape that templates expect.
#pragma once

#include "chat/template_traits.h"

// The conversation lives in `arena`, and points into the request, whose messages and tools are
// replaced by those that it shows.
bool conversation_build(const TemplateTraits *traits, ChatRequest *chat, Arena *arena,
                        Conversation *conversation, Error *error);
