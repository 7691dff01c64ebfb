#include "text/grammar/schema/unions.h"

#include "text/grammar/schema/constants.h"
#include "text/grammar/schema/terms.h"

#define DEEPEST_PROOF 4

static bool surely_fails(Compiler *compiler, const Terms *written, const Terms *other,
                         size_t depth);

static Terms take_branch(Compiler *compiler, const Terms *terms, size_t branch) {
    Terms rest = *terms;
    rest.union_count--;
    memmove(rest.unions, rest.unions + 1, rest.union_count * sizeof *rest.unions);
    compiler_blame(compiler, terms->unions[0]->key.bytes);
    terms_add(compiler, &rest, &terms->unions[0]->value.items[branch]);
    return rest;
}

// False if no term declares the key.
static bool declared_terms(Compiler *compiler, const Terms *terms, Slice key, Terms *value) {
    bool is_declared = false;
    for (size_t i = 0; i < terms->schema_count; i++) {
        const Json *schema = member_find(compiler, term_get(terms, i, "properties"), key);
        terms_add(compiler, value, schema);
        is_declared |= schema != NULL;
    }
    return is_declared;
}

static bool requires_key(Compiler *compiler, const Terms *terms, const Json *key) {
    for (size_t i = 0; i < terms->schema_count; i++) {
        const Json *keys = term_get(terms, i, "required");
        if (keys && constants_have(compiler, (Constants){keys->items, keys->count}, key)) {
            return true;
        }
    }
    return false;
}

static bool forbids_other_keys(const Terms *terms) {
    const Json *others = terms_find(terms, "additionalProperties");
    return json_is(others, JSON_BOOL) && !others->boolean &&
           !terms_find(terms, "patternProperties");
}

static bool writes_other_keys(const Terms *terms) {
    Constants listed;
    return !forbids_other_keys(terms) &&
           (!terms_find(terms, "properties") || terms_find(terms, "additionalProperties") ||
            terms_find(terms, "patternProperties") || constants_listed(terms, &listed));
}

// `key` is required by one side or the other.
static bool key_decides(Compiler *compiler, const Terms *written, const Terms *other,
                        const Json *key, size_t depth) {
    Terms ours = {0};
    Terms theirs = {0};
    bool we_declare = declared_terms(compiler, written, key->text, &ours);
    bool they_declare = declared_terms(compiler, other, key->text, &theirs);
    if (!requires_key(compiler, written, key)) {
        if (!we_declare && !writes_other_keys(written)) {
            return true;
        }
    } else if (!they_declare && forbids_other_keys(other)) {
        return true;
    }
    // What is written there could have further terms, from patterns or from other schemas.
    bool is_whole = written->schema_count == 1 && !terms_find(written, "patternProperties");
    return we_declare &&
           surely_fails(compiler, &ours, &theirs, is_whole ? depth + 1 : DEEPEST_PROOF + 1);
}

static bool objects_fail(Compiler *compiler, const Terms *written, const Terms *other,
                         size_t depth) {
    const Terms *sides[] = {written, other};
    for (size_t side = 0; side < 2; side++) {
        for (size_t i = 0; i < sides[side]->schema_count; i++) {
            const Json *keys = term_get(sides[side], i, "required");
            for (size_t k = 0; keys && k < keys->count && builder_ok(compiler->builder); k++) {
                if (json_is(&keys->items[k], JSON_STRING) &&
                    key_decides(compiler, written, other, &keys->items[k], depth)) {
                    return true;
                }
            }
        }
    }
    return false;
}

static bool constants_fail(Compiler *compiler, Constants ours, const Terms *other) {
    Constants theirs;
    bool they_list = constants_listed(other, &theirs);
    for (size_t i = 0; i < ours.count && builder_spend(compiler->builder, 8); i++) {
        if (!(type_of(&ours.values[i]) & other->excluded) &&
            (!they_list || constants_have(compiler, theirs, &ours.values[i]))) {
            return false;
        }
    }
    return true;
}

static bool branches_fail(Compiler *compiler, const Terms *written, const Terms *other,
                          size_t depth) {
    const Terms *open = written->union_count > 0 ? written : other;
    for (size_t i = 0; i < open->unions[0]->value.count; i++) {
        Terms branch = take_branch(compiler, open, i);
        if (!surely_fails(compiler, open == written ? &branch : written,
                          open == written ? other : &branch, depth)) {
            return false;
        }
    }
    return true;
}

// Whether no value that is written for some terms can satisfy the others.
static bool surely_fails(Compiler *compiler, const Terms *written, const Terms *other,
                         size_t depth) {
    Types shared = TYPE_ANY & ~written->excluded & ~other->excluded;
    Constants listed;
    if (shared == 0 ||
        (constants_listed(written, &listed) && constants_fail(compiler, listed, other))) {
        return true;
    }
    if (depth > DEEPEST_PROOF || !builder_spend(compiler->builder, 64)) {
        return false;
    }
    if (written->union_count > 0 || other->union_count > 0) {
        return branches_fail(compiler, written, other, depth + 1);
    }
    return (shared & terms_likely_types(written)) == TYPE_OBJECT &&
           objects_fail(compiler, written, other, depth);
}

static void check_exclusive(Compiler *compiler, const Terms *written, const Json *branches,
                            size_t taken) {
    for (size_t i = 0; i < branches->count && builder_ok(compiler->builder); i++) {
        Terms other = {0};
        terms_add(compiler, &other, &branches->items[i]);
        if (i != taken && !surely_fails(compiler, written, &other, 0)) {
            compiler_refuse(
                compiler, "oneOf",
                "its branches must differ in type, in constants or in required keys; anyOf has no such limit");
        }
    }
}

// As in a list of values with titles, which may be too long to compare in pairs.
static bool are_distinct_constants(Compiler *compiler, const Json *branches) {
    Table seen;
    table_init(&seen, compiler->builder->budget);
    bool are_distinct = true;
    for (size_t i = 0; are_distinct && i < branches->count; i++) {
        const Json *value = member_find(compiler, &branches->items[i], slice_of("const"));
        are_distinct =
            json_is(value, JSON_STRING) && builder_spend(compiler->builder, value->text.length) &&
            builder_intern(compiler->builder, &seen, value->text.bytes, value->text.length) == i;
    }
    table_free(&seen);
    return are_distinct;
}

Rule union_rule(Compiler *compiler, const Terms *terms, Syntax syntax) {
    const JsonMember *first = terms->unions[0];
    bool needs_proof =
        slice_is(first->key, "oneOf") && !are_distinct_constants(compiler, &first->value);
    Buffer rules = {.budget = compiler->builder->budget};
    for (size_t i = 0; i < first->value.count && builder_ok(compiler->builder); i++) {
        Terms branch = take_branch(compiler, terms, i);
        if (needs_proof) {
            check_exclusive(compiler, &branch, &first->value, i);
        }
        words_push(&rules, compiler_value(compiler, &branch, syntax, compiler->property));
    }
    return builder_join(compiler->builder, NODE_CHOICE, &rules);
}
