// The prompt that is verified: the user's text, or a made-up one that drafters can partly guess.
#pragma once

#include "chat/assistant.h"

// `text` may be NULL, and `length` 0 for the default. Fails unless the reply fits the context too.
bool prompt_make(Assistant *assistant, const Slice *text, size_t length, size_t reply_length,
                 TokenList *tokens, Error *error);
