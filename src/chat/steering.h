// Holds a reply to what its request demands: the choice of tools, schemas and a thinking budget.
#pragma once

#include "chat/reply.h"

// Sets the constraint of `request`, which has its prompt, and may add to its biases. They live in
// `arena`. `may_think` is whether the model is free to open a thought.
bool steering_prepare(Assistant *assistant, const ChatRequest *chat, const ReplySyntax *syntax,
                      bool may_think, Arena *arena, ReplyRequest *request, Error *error);
