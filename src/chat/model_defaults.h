// What a checkpoint's own files say about generating: its settings, and the tokens that end a
// reply.
#pragma once

#include "chat/settings.h"
#include "text/tokenizer.h"

// Fills the settings that are still open, and appends to `stop_tokens`, whose budget also pays for
// working memory. Errors begin with the file's path.
bool model_defaults_read(const char *folder, const Tokenizer *tokenizer, Settings *settings,
                         TokenList *stop_tokens, Error *error);
