// The constraint that holds a reply to a grammar.
#pragma once

#include "engine/constraint.h"
#include "text/matcher.h"

// It lives in `arena`, and borrows the grammar. The lexicon must outlive the engine.
const ConstraintSource *grammar_constraint(Arena *arena, const Grammar *grammar,
                                           const Lexicon *lexicon, Error *error);
