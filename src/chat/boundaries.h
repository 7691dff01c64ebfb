// Where the messages of a prompt end, for the prompt cache. Only a template can write the token
// that ends a turn, so the tokens themselves tell, also if a client applied the template.
#pragma once

#include "engine/engine.h"
#include "text/tokenizer.h"

// Sets the request's `boundaries`, which live in `storage`, and its `question_end`. `turn_ends` are
// the model's stop tokens.
bool boundaries_find(const Tokenizer *tokenizer, const int32_t *turn_ends, size_t turn_end_count,
                     JobRequest *request, Buffer *storage, Error *error);
