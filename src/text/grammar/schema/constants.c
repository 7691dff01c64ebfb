#include "text/grammar/schema/constants.h"

#include "base/checked.h"
#include "text/grammar/expression.h"
#include "text/grammar/schema/notation.h"
#include "text/grammar/schema/numbers.h"
#include "text/grammar/schema/string_limits.h"
#include "text/grammar/schema/terms.h"

#define MOST_CONSTANTS 10000

static bool are_equal(Compiler *compiler, const Json *a, const Json *b) {
    if (!b || a->type != b->type ||
        !builder_spend(compiler->builder, a->type == JSON_NUMBER ? 32 : 2)) {
        return false;
    }
    switch (a->type) {
    case JSON_NULL:
        return true;
    case JSON_BOOL:
        return a->boolean == b->boolean;
    case JSON_NUMBER:
        return number_compare(a, b) == 0;
    case JSON_STRING:
        return slice_equal(a->text, b->text);
    default:
        break;
    }
    bool equal = a->count == b->count;
    for (size_t i = 0; equal && i < a->count; i++) {
        equal = a->type == JSON_ARRAY ? are_equal(compiler, &a->items[i], &b->items[i])
                                      : are_equal(compiler, &a->members[i].value,
                                                  member_find(compiler, b, a->members[i].key));
    }
    return equal;
}

bool constants_have(Compiler *compiler, Constants constants, const Json *value) {
    for (size_t i = 0; i < constants.count && builder_spend(compiler->builder, 1); i++) {
        if (are_equal(compiler, &constants.values[i], value)) {
            return true;
        }
    }
    return false;
}

bool constants_listed(const Terms *terms, Constants *listed) {
    const Json *only = terms_find(terms, "const");
    const Json *list = terms_find(terms, "enum");
    *listed =
        only || !list ? (Constants){only, only != NULL} : (Constants){list->items, list->count};
    return only || list;
}

static bool check_container(Compiler *compiler, const Terms *terms) {
    static const char *const KEYWORDS[] = {
        "properties",        "required",      "additionalProperties",
        "patternProperties", "propertyNames", "minProperties",
        "maxProperties",     "items",         "prefixItems",
        "minItems",          "maxItems",      "uniqueItems"};
    for (size_t i = 0; i < COUNT_OF(KEYWORDS); i++) {
        if (terms_find(terms, KEYWORDS[i])) {
            return compiler_refuse(
                compiler, KEYWORDS[i],
                "it cannot stand beside an enum or a const of arrays or objects");
        }
    }
    return true;
}

static bool is_allowed(Compiler *compiler, const Terms *terms, Language strings, Constants listed,
                       const Json *value) {
    if ((type_of(value) & terms->excluded) ||
        !builder_spend(compiler->builder, (size_t)32 * terms->schema_count)) {
        return false;
    }
    for (size_t i = 0; i < terms->schema_count; i++) {
        const Json *only = term_get(terms, i, "const");
        const Json *list = term_get(terms, i, "enum");
        if ((only && !are_equal(compiler, only, value)) ||
            (list && list->items != listed.values &&
             !constants_have(compiler, (Constants){list->items, list->count}, value))) {
            return false;
        }
    }
    switch (value->type) {
    case JSON_NUMBER:
        return number_is_allowed(compiler, terms, value);
    case JSON_STRING:
        return language_has(compiler, strings, value->text);
    case JSON_ARRAY:
    case JSON_OBJECT:
        return check_container(compiler, terms);
    default:
        return true;
    }
}

bool constants_rules(Compiler *compiler, const Terms *terms, Syntax syntax, Buffer *rules) {
    Constants listed;
    if (!constants_listed(terms, &listed)) {
        return false;
    }
    Language strings = string_language(compiler, terms);
    compiler_blame(compiler, terms_find(terms, "const") ? "const" : "enum");
    if (listed.count > MOST_CONSTANTS) {
        builder_refuse(compiler->builder, "it has more than %d values", MOST_CONSTANTS);
    }
    for (size_t i = 0; i < listed.count && builder_ok(compiler->builder); i++) {
        const Json *value = &listed.values[i];
        // Repeats only matter in lists short enough for `uniqueItems`.
        bool is_repeat = constants_have(
            compiler, (Constants){listed.values, size_min(i, MEMBERS_MOST_UNORDERED)}, value);
        if (!is_repeat && is_allowed(compiler, terms, strings, listed, value)) {
            words_push(rules, notation_constant(compiler, syntax, value));
        }
    }
    return true;
}

Language constants_or_strings(Compiler *compiler, const Terms *terms) {
    GrammarBuilder *builder = compiler->builder;
    Language strings = string_language(compiler, terms);
    Constants listed;
    if (!constants_listed(terms, &listed) && !(terms->excluded & TYPE_STRING)) {
        return strings;
    }
    Slice *words = builder_alloc(builder, listed.count * sizeof *words);
    size_t count = 0;
    for (size_t i = 0; words && i < listed.count; i++) {
        const Json *value = &listed.values[i];
        if (json_is(value, JSON_STRING) && is_allowed(compiler, terms, strings, listed, value)) {
            words[count++] = value->text;
        }
    }
    return language_of(dfa_of_words(builder, words, count));
}
