// Regular expressions as trees, and their automata.
#pragma once

#include "text/grammar/dfa.h"

typedef enum {
    EXPRESSION_CHARACTER,
    EXPRESSION_SEQUENCE,
    EXPRESSION_CHOICE,
    EXPRESSION_REPEAT,
    EXPRESSION_START,
    EXPRESSION_END,
} ExpressionKind;

typedef struct Expression {
    ExpressionKind kind;
    CharacterSet characters;
    uint32_t least;
    uint32_t most;
    struct Expression *last_part;
    struct Expression *previous; // Among the parts of its parent.
} Expression;

// Makes one, as the last part of `parent` unless that is NULL. It is NULL after a failure.
Expression *expression_add(GrammarBuilder *builder, Expression *parent, ExpressionKind kind);
void expression_add_characters(GrammarBuilder *builder, Expression *parent, CharacterSet set);

// The texts that have a match somewhere in them.
const Dfa *expression_search(GrammarBuilder *builder, const Expression *expression);

// The texts that are, or that contain, one of the words.
const Dfa *dfa_of_words(GrammarBuilder *builder, const Slice *words, size_t count);
const Dfa *dfa_containing(GrammarBuilder *builder, const Slice *words, size_t count);
