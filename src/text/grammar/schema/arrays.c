#include "base/checked.h"
#include "text/grammar/schema/constants.h"
#include "text/grammar/schema/containers.h"
#include "text/grammar/schema/notation.h"
#include "text/grammar/schema/terms.h"

// A term's schemas for the first items. Before draft 2020-12, `items` listed them.
static const Json *prefix_of(const Terms *terms, size_t term) {
    const Json *items = term_get(terms, term, "items");
    return json_is(items, JSON_ARRAY) ? items : term_get(terms, term, "prefixItems");
}

static Terms item_terms(Compiler *compiler, const Terms *terms, size_t index) {
    Terms item = {0};
    compiler_blame(compiler, "items");
    for (size_t i = 0; i < terms->schema_count; i++) {
        const Json *prefix = prefix_of(terms, i);
        const Json *rest = term_get(terms, i, "items");
        rest = json_is(rest, JSON_ARRAY) ? term_get(terms, i, "additionalItems") : rest;
        terms_add(compiler, &item, prefix && index < prefix->count ? &prefix->items[index] : rest);
    }
    return item;
}

static Rule item_rule(Compiler *compiler, const Terms *terms, Syntax syntax, size_t index) {
    Terms item = item_terms(compiler, terms, index);
    return compiler_value(compiler, &item, notation_within(syntax), compiler->property);
}

// A set of listed values is like an object whose keys are all optional.
static Rule distinct_items(Compiler *compiler, const Terms *terms, Syntax syntax, Node counts) {
    GrammarBuilder *builder = compiler->builder;
    Terms item = item_terms(compiler, terms, 0);
    Buffer rules = {.budget = builder->budget};
    if (counts.count > 0 || item.union_count > 0 ||
        !constants_rules(compiler, &item, notation_within(syntax), &rules) ||
        words_count(&rules) > MEMBERS_MOST_UNORDERED) {
        compiler_refuse(compiler, "uniqueItems", "its items must be an enum of at most 64 values");
    }
    MemberList list = {.separator = notation_separator(compiler, syntax), .other = RULE_NEVER};
    counts.data = builder_add_words(builder, &list, sizeof list);
    counts.count = words_count(&rules);
    for (size_t i = 0; i < counts.count && builder_check(builder, &rules); i++) {
        builder_add_words(builder, &(Member){.rule = words_of(&rules)[i]}, sizeof(Member));
    }
    buffer_free(&rules);
    return builder_add_node(builder, counts);
}

// Those after the first `count` are alike. It is built from the last item to the first.
static Rule listed_items(Compiler *compiler, const Terms *terms, Syntax syntax, Node counts) {
    GrammarBuilder *builder = compiler->builder;
    Rule separator = notation_separator(compiler, syntax);
    uint32_t singles = (uint32_t)size_min(size_max(counts.count, 1), counts.most);
    Rule later = GRAMMAR_SEQUENCE(builder, separator, item_rule(compiler, terms, syntax, singles));
    Rule rest =
        grammar_repeat(builder, later, counts.least > singles ? counts.least - singles : 0,
                       counts.most == GRAMMAR_UNBOUNDED ? counts.most : counts.most - singles);
    for (uint32_t i = singles; i-- > 0 && builder_ok(builder);) {
        Rule item = item_rule(compiler, terms, syntax, i);
        rest = GRAMMAR_SEQUENCE(builder, i > 0 ? separator : RULE_EMPTY, item, rest);
        rest = i >= counts.least ? grammar_optional(builder, rest) : rest;
    }
    return rest;
}

Rule array_rule(Compiler *compiler, const Terms *terms, Syntax syntax) {
    uint32_t least = terms_least(terms, "minItems");
    Node counts = {.kind = NODE_MEMBERS,
                   .least = least > 0 ? least : 1,
                   .most = terms_most(terms, "maxItems")};
    bool is_unique = false;
    for (size_t i = 0; i < terms->schema_count; i++) {
        const Json *prefix = prefix_of(terms, i);
        counts.count = (uint32_t)size_max(counts.count, prefix ? prefix->count : 0);
        is_unique |= json_is_true(term_get(terms, i, "uniqueItems")) && counts.most > 1;
    }
    Rule items = counts.least > counts.most
                     ? RULE_NEVER
                     : (is_unique ? distinct_items : listed_items)(compiler, terms, syntax, counts);
    return notation_container(compiler, syntax, JSON_ARRAY, items, least == 0);
}
