// The grammar of a whole reply: free thinking, and then the calls or the JSON that were asked for.
#pragma once

#include "chat/syntax.h"
#include "text/grammar.h"

// Whether the request forces a call, has a strict tool or has a response schema.
bool reply_grammar_is_needed(const ChatRequest *chat);
// `may_think` lets the model open a thought. The grammar lives in `arena`. A schema that cannot be
// enforced gives an error that names the keyword, unless it is that of a tool which is not strict.
const Grammar *reply_grammar_build(const Tokenizer *tokenizer, const ChatRequest *chat,
                                   const ReplySyntax *syntax, bool may_think, Arena *arena,
                                   Error *error);
