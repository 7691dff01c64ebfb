// Turns an automaton over characters into a rule over bytes.
#pragma once

#include "text/grammar/dfa.h"

// The texts that `dfa` accepts, of `least` to `most` characters.
typedef struct {
    const Dfa *dfa;
    uint32_t least;
    uint32_t most;
} Language;

static inline Language language_of(const Dfa *dfa) {
    return (Language){dfa, 0, GRAMMAR_UNBOUNDED};
}

Rule machine_rule(GrammarBuilder *builder, Language language, Spelling spelling);
