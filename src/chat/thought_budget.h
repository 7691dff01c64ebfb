// The constraint that ends a model's thinking in time, by writing the closing marker for it.
#pragma once

#include "chat/syntax.h"
#include "engine/constraint.h"
#include "text/tokenizer.h"

// Thinking takes at most `budget` tokens, its markers included, or else no more than those. `inner`
// is the reply's other constraint, or NULL. The result lives in `arena`.
const ConstraintSource *thought_budget(const Tokenizer *tokenizer, const ReplySyntax *syntax,
                                       size_t budget, const ConstraintSource *inner, Arena *arena,
                                       Error *error);
