// The "post_processor" of tokenizer.json: the tokens that go around a text.
#pragma once

#include "text/tokenizer.h"
#include "text/tokenizer/vocabulary.h"

typedef struct {
    TokenList before;
    TokenList after;
} PostProcessor;

// Free it even after a failure.
bool post_processor_load(PostProcessor *processor, const Json *root, const Vocabulary *vocabulary,
                         Budget *budget, Error *error);
void post_processor_free(PostProcessor *processor);
