// JSON Schema's patterns: ECMAScript's regular expressions, without back-references, word
// boundaries, lookbehind, and lookahead that does not follow a leading ^.
#pragma once

#include "text/grammar/dfa.h"

// The texts in which every validator finds a match or, if `is_wide`, in which some might.
const Dfa *regex_search(GrammarBuilder *builder, Slice pattern, bool is_wide);
