// From JSON Schema to rules. A value must satisfy several schemas at once, through `$ref`, `allOf`
// and the branch of an `anyOf`, so what is compiled is always such a list of *terms*.
// The grammar may allow less than the schema does, such as keys in one order, but never more.
#pragma once

#include "text/grammar/machine.h"

#define MOST_TERMS 32

typedef enum {
    TYPE_NULL = 1,
    TYPE_BOOLEAN = 2,
    TYPE_INTEGER = 4,
    TYPE_FRACTION = 8, // Any other number.
    TYPE_STRING = 16,
    TYPE_ARRAY = 32,
    TYPE_OBJECT = 64,
    TYPE_NUMBER = TYPE_INTEGER | TYPE_FRACTION,
    TYPE_ANY = 127,
} Types;

// Where in a notation a value stands.
typedef enum {
    SYNTAX_JSON,
    SYNTAX_GEMMA,
    SYNTAX_XML_PARAMETERS,
    SYNTAX_XML_VALUE,
    SYNTAX_XML_JSON, // Within such a value's arrays and objects.
} Syntax;

// Start from `(Terms){0}`, which allows any value.
typedef struct {
    const Json *schemas[MOST_TERMS];      // Only their own keywords count.
    const JsonMember *unions[MOST_TERMS]; // Each `anyOf` or `oneOf` whose branch is still open.
    uint32_t schema_count;
    uint32_t union_count;
    Types excluded;
} Terms;

typedef struct {
    GrammarBuilder *builder;
    const Json *root;
    bool any_order;
    Table seen;   // Terms, with their syntax.
    Buffer tasks; // One for each of those.
    // To explain a failure. They stop changing when there is one.
    const char *keyword;
    Slice property;
    // Made once.
    const Dfa *string_limits[SYNTAX_XML_JSON + 1];
} Compiler;

// Says which keyword is being worked on.
static inline void compiler_blame(Compiler *compiler, const char *keyword) {
    if (builder_ok(compiler->builder)) {
        compiler->keyword = keyword;
    }
}

// False, to be returned.
static inline bool compiler_refuse(Compiler *compiler, const char *keyword, const char *reason) {
    compiler_blame(compiler, keyword);
    return builder_refuse(compiler->builder, "%s", reason);
}

// The rule for such values, which is filled in later. So schemas may be recursive, or very deep.
Rule compiler_value(Compiler *compiler, const Terms *terms, Syntax syntax, Slice property);
