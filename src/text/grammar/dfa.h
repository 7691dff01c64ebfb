// Finite automata over characters. They describe strings and numbers, because patterns, bounds and
// forbidden text can be intersected. They live in the builder, and are NULL after a failure.
#pragma once

#include "text/grammar/characters.h"

#define DFA_MOST_STATES 100000

// For the characters after those of the edge before it, up to `last`.
typedef struct {
    int32_t last;
    uint32_t target;
} DfaEdge;

// It starts in state 0, and each state has an edge for every character.
typedef struct {
    uint32_t count;
    const uint32_t *starts; // [count + 1], into the edges.
    const DfaEdge *edges;
    const bool *accepts;
} Dfa;

// A Dfa being explored. Name the first state; then, while draft_next gives one, add its edges in
// order and end it.
typedef struct {
    GrammarBuilder *builder;
    Table names;
    Buffer starts;
    Buffer edges;
    Buffer accepts;
} DfaDraft;

void draft_begin(DfaDraft *draft, GrammarBuilder *builder, const void *name, size_t size);
// The name lasts until the next edge.
bool draft_next(DfaDraft *draft, Slice *name);
void draft_add_edge(DfaDraft *draft, int32_t last, const void *name, size_t size);
void draft_end_state(DfaDraft *draft, bool accepts);
const Dfa *draft_finish(DfaDraft *draft);

const Dfa *dfa_any(void);
const Dfa *dfa_both(GrammarBuilder *builder, const Dfa *a, const Dfa *b);
const Dfa *dfa_not(GrammarBuilder *builder, const Dfa *dfa);
// `text` is valid UTF-8.
bool dfa_accepts(GrammarBuilder *builder, const Dfa *dfa, Slice text);
