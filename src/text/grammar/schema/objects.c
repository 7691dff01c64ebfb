#include "base/checked.h"
#include "text/grammar/expression.h"
#include "text/grammar/regex.h"
#include "text/grammar/schema/constants.h"
#include "text/grammar/schema/containers.h"
#include "text/grammar/schema/notation.h"
#include "text/grammar/schema/string_limits.h"
#include "text/grammar/schema/terms.h"

#define MOST_PATTERNS 16

// One of `patternProperties`.
typedef struct {
    size_t term;
    const Json *schema;
    const Dfa *surely; // The keys that match it under every reading,
    const Dfa *maybe;  // and under some.
} KeyPattern;

typedef struct {
    Compiler *compiler;
    const Terms *terms;
    Syntax syntax;
    Table seen;
    Buffer keys;    // The Slices that `properties` and `required` name.
    Buffer members; // A Member for each.
    Language allowed_keys;
    KeyPattern patterns[MOST_PATTERNS];
    size_t pattern_count;
} Object;

static void add_key(Object *object, Slice key, bool is_required) {
    GrammarBuilder *builder = object->compiler->builder;
    uint32_t index = builder_intern(builder, &object->seen, key.bytes, key.length);
    if (index == object->keys.length / sizeof key) {
        buffer_append(&object->keys, &key, sizeof key);
        buffer_append(&object->members, &(Member){0}, sizeof(Member));
    }
    if (builder_check(builder, &object->keys) && builder_check(builder, &object->members)) {
        ((Member *)object->members.bytes)[index].is_required |= is_required;
    }
}

static void gather_keys(Object *object) {
    const Terms *terms = object->terms;
    for (size_t i = 0; i < terms->schema_count; i++) {
        const Json *properties = term_get(terms, i, "properties");
        for (size_t k = 0; properties && k < properties->count; k++) {
            add_key(object, properties->members[k].key, false);
        }
    }
    for (size_t i = 0; i < terms->schema_count; i++) {
        const Json *required = term_get(terms, i, "required");
        for (size_t k = 0; required && k < required->count; k++) {
            if (json_is(&required->items[k], JSON_STRING)) {
                add_key(object, required->items[k].text, true);
            } else {
                compiler_refuse(object->compiler, "required", "it must list strings");
            }
        }
    }
}

static void gather_key_limits(Object *object) {
    Compiler *compiler = object->compiler;
    Terms names = {0};
    for (size_t i = 0; i < object->terms->schema_count; i++) {
        compiler_blame(compiler, "propertyNames");
        terms_add(compiler, &names, term_get(object->terms, i, "propertyNames"));
        compiler_blame(compiler, "patternProperties");
        const Json *patterns = term_get(object->terms, i, "patternProperties");
        for (size_t p = 0; patterns && p < patterns->count; p++) {
            if (object->pattern_count == MOST_PATTERNS) {
                builder_refuse(compiler->builder, "it has more than %d patterns", MOST_PATTERNS);
                return;
            }
            const JsonMember *member = &patterns->members[p];
            object->patterns[object->pattern_count++] =
                (KeyPattern){i, &member->value, regex_search(compiler->builder, member->key, false),
                             regex_search(compiler->builder, member->key, true)};
        }
    }
    if (names.union_count > 0) {
        compiler_refuse(compiler, "propertyNames", "it cannot hold an anyOf or a oneOf");
    }
    object->allowed_keys = constants_or_strings(compiler, &names);
}

static Rule named_member(Object *object, Slice key) {
    Compiler *compiler = object->compiler;
    GrammarBuilder *builder = compiler->builder;
    Terms value = {0};
    compiler_blame(compiler, "properties");
    for (size_t i = 0; i < object->terms->schema_count; i++) {
        const Json *declared = member_find(compiler, term_get(object->terms, i, "properties"), key);
        terms_add(compiler, &value, declared);
        bool is_additional = !declared;
        for (size_t p = 0; p < object->pattern_count; p++) {
            const KeyPattern *pattern = &object->patterns[p];
            if (pattern->term == i && dfa_accepts(builder, pattern->maybe, key)) {
                terms_add(compiler, &value, pattern->schema);
                is_additional &= !dfa_accepts(builder, pattern->surely, key);
            }
        }
        terms_add(compiler, &value,
                  is_additional ? term_get(object->terms, i, "additionalProperties") : NULL);
    }
    if (!language_has(compiler, object->allowed_keys, key)) {
        return RULE_NEVER;
    }
    Rule rule = compiler_value(compiler, &value, notation_within(object->syntax), key);
    return notation_member(compiler, object->syntax, key, rule);
}

// Members whose keys are not named, and match this pattern alone, or none if it is NULL.
static Rule other_member(Object *object, const KeyPattern *matched) {
    Compiler *compiler = object->compiler;
    GrammarBuilder *builder = compiler->builder;
    compiler_blame(compiler, matched ? "patternProperties" : "additionalProperties");
    Terms value = {0};
    for (size_t i = 0; i < object->terms->schema_count; i++) {
        terms_add(compiler, &value,
                  matched && matched->term == i
                      ? matched->schema
                      : term_get(object->terms, i, "additionalProperties"));
    }
    if (value.excluded == TYPE_ANY) {
        return RULE_NEVER;
    }
    Language keys = object->allowed_keys;
    const Dfa *named =
        dfa_of_words(builder, (Slice *)object->keys.bytes, object->keys.length / sizeof(Slice));
    keys.dfa = dfa_both(builder, keys.dfa, dfa_not(builder, named));
    for (const KeyPattern *other = object->patterns;
         other < object->patterns + object->pattern_count; other++) {
        keys.dfa = dfa_both(builder, keys.dfa,
                            other == matched ? other->surely : dfa_not(builder, other->maybe));
    }
    Rule rule =
        compiler_value(compiler, &value, notation_within(object->syntax), compiler->property);
    return notation_any_member(compiler, object->syntax, keys, rule);
}

// A schema that lists its keys gets no others unless it asks for them, since nobody would read
// them.
static Rule other_members(Object *object) {
    Rule rules[MOST_PATTERNS + 1];
    size_t count = 0;
    for (; count < object->pattern_count; count++) {
        rules[count] = other_member(object, &object->patterns[count]);
    }
    if (terms_find(object->terms, "additionalProperties") ||
        (count == 0 && !terms_find(object->terms, "properties"))) {
        rules[count++] = other_member(object, NULL);
    }
    return grammar_choice(object->compiler->builder, rules, count);
}

static Rule build(Object *object) {
    Compiler *compiler = object->compiler;
    GrammarBuilder *builder = compiler->builder;
    Member *members = (Member *)object->members.bytes;
    uint32_t count = object->seen.count;
    uint32_t required = 0;
    Slice outer = compiler->property;
    for (size_t i = 0; i < count && builder_ok(builder); i++) {
        compiler->property = ((Slice *)object->keys.bytes)[i];
        members[i].rule = named_member(object, compiler->property);
        required += members[i].is_required;
    }
    if (!builder_ok(builder)) {
        return RULE_NEVER;
    }
    compiler->property = outer;
    // Other keys may repeat, so only the first of them surely counts.
    uint32_t least = terms_least(object->terms, "minProperties");
    bool needs_distinct = least > required + 1;
    if (needs_distinct && least > count) {
        compiler_refuse(compiler, "minProperties", "it is more than the properties that are named");
    }
    MemberList list = {.separator = notation_separator(compiler, object->syntax),
                       .other = needs_distinct ? RULE_NEVER : other_members(object)};
    Node node = {.kind = NODE_MEMBERS,
                 .is_ordered = !compiler->any_order || count > MEMBERS_MOST_UNORDERED,
                 .data = builder_add_words(builder, &list, sizeof list),
                 .count = count,
                 .least = least > 0 ? least : 1,
                 .most = terms_most(object->terms, "maxProperties")};
    builder_add_words(builder, members, count * sizeof *members);
    return notation_container(compiler, object->syntax, JSON_OBJECT,
                              builder_add_node(builder, node), least == 0 && required == 0);
}

Rule object_rule(Compiler *compiler, const Terms *terms, Syntax syntax) {
    Budget *budget = compiler->builder->budget;
    Object object = {.compiler = compiler,
                     .terms = terms,
                     .syntax = syntax,
                     .keys.budget = budget,
                     .members.budget = budget};
    table_init(&object.seen, budget);
    gather_keys(&object);
    gather_key_limits(&object);
    Rule rule = build(&object);
    table_free(&object.seen);
    buffer_free(&object.keys);
    buffer_free(&object.members);
    return rule;
}
