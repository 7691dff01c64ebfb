// Which tokens an automaton's state allows.
#pragma once

#include "text/grammar/automaton.h"
#include "text/grammar/lexicon.h"

// Returns how many nodes of the tries it took. A failure is the automaton's.
size_t mask_compute(const Lexicon *lexicon, Automaton *automaton, State state, uint64_t *mask);
