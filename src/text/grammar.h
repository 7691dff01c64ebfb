// Grammars say what a reply may be. They are over bytes and control tokens, so they hold however
// the text is split into tokens. text/matcher.h follows one.
#pragma once

#include "base/json.h"
#include "text/tokenizer.h"

typedef struct Grammar Grammar;
typedef struct GrammarBuilder GrammarBuilder;

// A part of a grammar. It may be used any number of times, and may be ambiguous.
typedef uint32_t Rule;

#define RULE_NEVER ((Rule)0) // Matches nothing.
#define RULE_EMPTY ((Rule)1) // Matches the empty text.
#define GRAMMAR_UNBOUNDED UINT32_MAX

// It remembers its first failure, after which calls give RULE_NEVER. grammar_finish reports it.
GrammarBuilder *grammar_builder_create(Budget *budget, const Tokenizer *tokenizer, Error *error);
void grammar_builder_free(GrammarBuilder *builder);
// The grammar lives in `arena`, and points to nothing else. ERROR_INVALID if no text matches.
const Grammar *grammar_finish(GrammarBuilder *builder, Rule root, Arena *arena, Error *error);

// These bytes, from any tokens but special ones.
Rule grammar_literal(GrammarBuilder *builder, Slice text);
// The special token that is spelled so, or else the literal.
Rule grammar_marker(GrammarBuilder *builder, Slice text);
Rule grammar_sequence(GrammarBuilder *builder, const Rule *rules, size_t count);
Rule grammar_choice(GrammarBuilder *builder, const Rule *rules, size_t count);
Rule grammar_repeat(GrammarBuilder *builder, Rule rule, uint32_t least, uint32_t most);
// Any UTF-8, or none, that contains none of `stops` and no special token. Text up to a trigger or
// a terminator is this, followed by that marker.
Rule grammar_text(GrammarBuilder *builder, const Slice *stops, size_t count);
// What may stand between JSON's tokens: nothing, a space, or line breaks and an indent. Bounded.
Rule grammar_space(GrammarBuilder *builder);

#define GRAMMAR_RULES(...) (const Rule[]){__VA_ARGS__}, sizeof((Rule[]){__VA_ARGS__}) / sizeof(Rule)
#define GRAMMAR_SEQUENCE(builder, ...) grammar_sequence(builder, GRAMMAR_RULES(__VA_ARGS__))
#define GRAMMAR_CHOICE(builder, ...) grammar_choice(builder, GRAMMAR_RULES(__VA_ARGS__))

static inline Rule grammar_optional(GrammarBuilder *builder, Rule rule) {
    return GRAMMAR_CHOICE(builder, rule, RULE_EMPTY);
}

typedef enum {
    NOTATION_JSON,
    NOTATION_GEMMA, // {city:<|"|>Oslo<|"|>,days:3}
    // Only for an object. Each member is "<parameter=KEY>\nVALUE\n</parameter>\n", where a string
    // is raw text and any other value is JSON.
    NOTATION_XML,
} Notation;

typedef struct {
    Notation notation;
    // A call's arguments: always an object, and keys may come in any order, not only the schema's.
    bool is_arguments;
} SchemaOptions;

// A value that is valid under a JSON Schema, with no space around it. NULL allows any value.
// ERROR_INVALID or ERROR_UNSUPPORTED names the keyword, and leaves the builder fit for more.
bool grammar_schema(GrammarBuilder *builder, const Json *schema, SchemaOptions options, Rule *rule,
                    Error *error);
