#include "text/grammar/schema/notation.h"

#include "base/json_writer.h"
#include "text/grammar/expression.h"
#include "text/grammar/regex.h"

#define GEMMA_QUOTE "<|\"|>"
#define XML_END "</parameter>"

Syntax notation_within(Syntax syntax) {
    if (syntax == SYNTAX_XML_PARAMETERS || syntax == SYNTAX_XML_VALUE) {
        return syntax == SYNTAX_XML_PARAMETERS ? SYNTAX_XML_VALUE : SYNTAX_XML_JSON;
    }
    return syntax;
}

static bool has_raw_strings(Syntax syntax) {
    return syntax == SYNTAX_GEMMA || syntax == SYNTAX_XML_VALUE;
}

// The strings that would not end early.
static const Dfa *writable_strings(Compiler *compiler, Syntax syntax) {
    if (syntax == SYNTAX_JSON) {
        return dfa_any();
    }
    if (!compiler->string_limits[syntax]) {
        Slice end = slice_of(syntax == SYNTAX_GEMMA ? GEMMA_QUOTE : XML_END);
        compiler->string_limits[syntax] =
            dfa_not(compiler->builder, dfa_containing(compiler->builder, &end, 1));
    }
    return compiler->string_limits[syntax];
}

static Rule quote(GrammarBuilder *builder, Syntax syntax, Rule text) {
    if (syntax == SYNTAX_XML_VALUE) {
        return text;
    }
    Rule mark = syntax == SYNTAX_GEMMA ? grammar_marker(builder, slice_of(GEMMA_QUOTE))
                                       : builder_literal(builder, "\"");
    return GRAMMAR_SEQUENCE(builder, mark, text, mark);
}

Rule notation_string(Compiler *compiler, Syntax syntax, Language language) {
    GrammarBuilder *builder = compiler->builder;
    language.dfa = dfa_both(builder, language.dfa, writable_strings(compiler, syntax));
    Spelling spelling = has_raw_strings(syntax) ? SPELLING_RAW : SPELLING_JSON;
    return quote(builder, syntax, machine_rule(builder, language, spelling));
}

static Rule constant_string(Compiler *compiler, Syntax syntax, Slice text) {
    GrammarBuilder *builder = compiler->builder;
    if (!dfa_accepts(builder, writable_strings(compiler, syntax), text)) {
        return RULE_NEVER;
    }
    if (has_raw_strings(syntax)) {
        return quote(builder, syntax, grammar_literal(builder, text));
    }
    Buffer written = {.budget = builder->budget};
    json_write_slice(&(JsonWriter){.out = &written}, NULL, text);
    builder_check(builder, &written);
    Rule rule = grammar_literal(builder, buffer_slice(&written));
    buffer_free(&written);
    return rule;
}

static Rule space(GrammarBuilder *builder, Syntax syntax) {
    return syntax == SYNTAX_GEMMA ? RULE_EMPTY : grammar_space(builder);
}

static Rule join_member(GrammarBuilder *builder, Syntax syntax, Rule key, Rule value) {
    if (syntax == SYNTAX_XML_PARAMETERS) {
        return GRAMMAR_SEQUENCE(builder, builder_literal(builder, "<parameter="), key,
                                builder_literal(builder, ">\n"), value,
                                builder_literal(builder, "\n" XML_END "\n"));
    }
    return GRAMMAR_SEQUENCE(builder, key, builder_literal(builder, ":"), space(builder, syntax),
                            value);
}

static bool has_bare_keys(Syntax syntax) {
    return syntax == SYNTAX_GEMMA || syntax == SYNTAX_XML_PARAMETERS;
}

Rule notation_member(Compiler *compiler, Syntax syntax, Slice key, Rule value) {
    Rule rule = has_bare_keys(syntax) ? grammar_literal(compiler->builder, key)
                                      : constant_string(compiler, notation_within(syntax), key);
    return join_member(compiler->builder, syntax, rule, value);
}

Rule notation_any_member(Compiler *compiler, Syntax syntax, Language keys, Rule value) {
    GrammarBuilder *builder = compiler->builder;
    if (!has_bare_keys(syntax)) {
        return join_member(builder, syntax,
                           notation_string(compiler, notation_within(syntax), keys), value);
    }
    Slice bare = slice_of("^[^\\x00-\\x20\"',:<>[\\]{}]+$");
    keys.dfa = dfa_both(builder, keys.dfa, regex_search(builder, bare, false));
    return join_member(builder, syntax, machine_rule(builder, keys, SPELLING_RAW), value);
}

Rule notation_separator(Compiler *compiler, Syntax syntax) {
    GrammarBuilder *builder = compiler->builder;
    return syntax == SYNTAX_XML_PARAMETERS
               ? RULE_EMPTY
               : GRAMMAR_SEQUENCE(builder, builder_literal(builder, ","), space(builder, syntax));
}

Rule notation_container(Compiler *compiler, Syntax syntax, JsonType type, Rule contents,
                        bool may_be_empty) {
    GrammarBuilder *builder = compiler->builder;
    if (syntax == SYNTAX_XML_PARAMETERS) {
        return may_be_empty ? grammar_optional(builder, contents) : contents;
    }
    Rule inside = GRAMMAR_SEQUENCE(builder, contents, space(builder, syntax));
    return GRAMMAR_SEQUENCE(builder, builder_literal(builder, type == JSON_ARRAY ? "[" : "{"),
                            space(builder, syntax),
                            may_be_empty ? grammar_optional(builder, inside) : inside,
                            builder_literal(builder, type == JSON_ARRAY ? "]" : "}"));
}

static Rule constant_container(Compiler *compiler, Syntax syntax, const Json *value) {
    Buffer parts = {.budget = compiler->builder->budget};
    for (size_t i = 0; i < value->count && builder_ok(compiler->builder); i++) {
        if (i > 0) {
            words_push(&parts, notation_separator(compiler, syntax));
        }
        bool is_array = value->type == JSON_ARRAY;
        Rule part = notation_constant(compiler, notation_within(syntax),
                                      is_array ? &value->items[i] : &value->members[i].value);
        words_push(&parts, is_array
                               ? part
                               : notation_member(compiler, syntax, value->members[i].key, part));
    }
    bool is_empty = value->count == 0;
    Rule contents = builder_join(compiler->builder, is_empty ? NODE_CHOICE : NODE_SEQUENCE, &parts);
    return notation_container(compiler, syntax, value->type, contents, is_empty);
}

Rule notation_constant(Compiler *compiler, Syntax syntax, const Json *value) {
    switch (value->type) {
    case JSON_NULL:
        return builder_literal(compiler->builder, "null");
    case JSON_BOOL:
        return builder_literal(compiler->builder, value->boolean ? "true" : "false");
    case JSON_NUMBER:
        return grammar_literal(compiler->builder, value->text);
    case JSON_STRING:
        return constant_string(compiler, syntax, value->text);
    default:
        return constant_container(compiler, syntax, value);
    }
}
