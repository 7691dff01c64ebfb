#include "text/grammar/builder.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/checked.h"

#define WIDEST_INDENT 48

bool builder_refuse(GrammarBuilder *builder, const char *format, ...) {
    if (builder_ok(builder)) {
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(builder->failure.message, sizeof builder->failure.message, format, arguments);
        va_end(arguments);
        builder->failure.code = ERROR_UNSUPPORTED;
    }
    return false;
}

void builder_recover(GrammarBuilder *builder) {
    builder->failure = (Error){0};
}

bool builder_spend(GrammarBuilder *builder, size_t work) {
    if (work > builder->work_left) {
        builder->work_left = 0;
        return builder_refuse(
            builder,
            "it is too large or too complex: the limit is %zu steps to compile a schema, and %zu for all of a request's",
            WORK_FOR_A_SCHEMA, WORK_FOR_ALL_SCHEMAS);
    }
    builder->work_left -= work;
    return builder_ok(builder);
}

void *builder_alloc(GrammarBuilder *builder, size_t size) {
    return builder_spend(builder, size / 2 + 8)
               ? arena_alloc(&builder->arena, size_max(size, 1), &builder->failure)
               : NULL;
}

bool builder_check(GrammarBuilder *builder, const Buffer *buffer) {
    return builder_ok(builder) && buffer_check(buffer, &builder->failure);
}

uint32_t builder_intern(GrammarBuilder *builder, Table *table, const void *key, size_t size) {
    return builder_spend(builder, size / 4 + 8) ? table_add(table, key, size, &builder->failure)
                                                : TABLE_FAILED;
}

void *builder_keep(GrammarBuilder *builder, Buffer *buffer) {
    void *kept = builder_check(builder, buffer) ? builder_alloc(builder, buffer->length) : NULL;
    if (kept && buffer->length > 0) {
        memcpy(kept, buffer->bytes, buffer->length);
    }
    buffer_free(buffer);
    return kept;
}

Rule builder_recall(GrammarBuilder *builder, const void *key, size_t size, uint32_t *place) {
    *place = builder_intern(builder, &builder->remembered_keys, key, size);
    if (*place == words_count(&builder->remembered)) {
        words_push(&builder->remembered, RULE_NEVER);
    }
    return builder_check(builder, &builder->remembered) ? words_of(&builder->remembered)[*place]
                                                        : RULE_NEVER;
}

Rule builder_remember(GrammarBuilder *builder, uint32_t place, Rule rule) {
    if (builder_ok(builder)) {
        words_of(&builder->remembered)[place] = rule;
    }
    return rule;
}

uint32_t builder_add_words(GrammarBuilder *builder, const void *words, size_t size) {
    uint32_t place = words_count(&builder->words);
    if (builder_spend(builder, size / 2)) {
        buffer_append(&builder->words, words, size);
        builder_check(builder, &builder->words);
    }
    return place;
}

Rule builder_add_node(GrammarBuilder *builder, Node node) {
    Rule rule = (Rule)(builder->nodes.length / sizeof node);
    if (builder_spend(builder, sizeof node)) {
        buffer_append(&builder->nodes, &node, sizeof node);
    }
    return builder_check(builder, &builder->nodes) ? rule : RULE_NEVER;
}

static Rule add_list(GrammarBuilder *builder, NodeKind kind, const Rule *rules, size_t count) {
    if (count == 1) {
        return rules[0];
    }
    uint32_t data = builder_add_words(builder, rules, count * sizeof *rules);
    return builder_add_node(builder, (Node){.kind = kind, .data = data, .count = (uint32_t)count});
}

GrammarBuilder *grammar_builder_create(Budget *budget, const Tokenizer *tokenizer, Error *error) {
    GrammarBuilder *builder = budget_alloc(budget, sizeof *builder, error);
    if (!builder) {
        return NULL;
    }
    builder->budget = budget;
    builder->tokenizer = tokenizer;
    builder->arena.budget = budget;
    builder->nodes.budget = budget;
    builder->words.budget = budget;
    builder->remembered.budget = budget;
    builder->work_left = WORK_FOR_A_SCHEMA;
    table_init(&builder->remembered_keys, budget);
    add_list(builder, NODE_CHOICE, NULL, 0);   // RULE_NEVER
    add_list(builder, NODE_SEQUENCE, NULL, 0); // RULE_EMPTY
    return builder;
}

void grammar_builder_free(GrammarBuilder *builder) {
    if (builder) {
        arena_free(&builder->arena);
        buffer_free(&builder->nodes);
        buffer_free(&builder->words);
        buffer_free(&builder->remembered);
        table_free(&builder->remembered_keys);
        budget_free(builder);
    }
}

Rule builder_byte_set(GrammarBuilder *builder, const ByteSet *set) {
    uint32_t data = builder_add_words(builder, set, sizeof *set);
    return builder_add_node(builder, (Node){.kind = NODE_BYTE, .data = data});
}

Rule builder_one_of(GrammarBuilder *builder, const char *bytes) {
    ByteSet set = {0};
    for (; *bytes; bytes++) {
        byte_set_add(&set, (uint8_t)*bytes, (uint8_t)*bytes);
    }
    return builder_byte_set(builder, &set);
}

Rule builder_join(GrammarBuilder *builder, NodeKind kind, Buffer *rules) {
    Rule rule = builder_check(builder, rules)
                    ? add_list(builder, kind, words_of(rules), words_count(rules))
                    : RULE_NEVER;
    buffer_free(rules);
    return rule;
}

Rule grammar_literal(GrammarBuilder *builder, Slice text) {
    Buffer rules = {.budget = builder->budget};
    for (size_t i = 0; i < text.length && builder_spend(builder, 1); i++) {
        uint8_t byte = (uint8_t)text.bytes[i];
        if (builder->bytes[byte] == RULE_NEVER) {
            ByteSet set = {0};
            byte_set_add(&set, byte, byte);
            builder->bytes[byte] = builder_byte_set(builder, &set);
        }
        words_push(&rules, builder->bytes[byte]);
    }
    return builder_join(builder, NODE_SEQUENCE, &rules);
}

Rule grammar_marker(GrammarBuilder *builder, Slice text) {
    int32_t token = tokenizer_find(builder->tokenizer, text);
    return tokenizer_is_special(builder->tokenizer, token)
               ? builder_add_node(builder, (Node){.kind = NODE_TOKEN, .data = (uint32_t)token})
               : grammar_literal(builder, text);
}

Rule grammar_sequence(GrammarBuilder *builder, const Rule *rules, size_t count) {
    return add_list(builder, NODE_SEQUENCE, rules, count);
}

Rule grammar_choice(GrammarBuilder *builder, const Rule *rules, size_t count) {
    return add_list(builder, NODE_CHOICE, rules, count);
}

Rule grammar_repeat(GrammarBuilder *builder, Rule rule, uint32_t least, uint32_t most) {
    Node node = {.kind = NODE_REPEAT, .data = rule, .least = least, .most = most};
    return least <= most ? builder_add_node(builder, node) : RULE_NEVER;
}

Rule grammar_space(GrammarBuilder *builder) {
    if (builder->space == RULE_NEVER) {
        Rule breaks = grammar_repeat(builder, builder_literal(builder, "\n"), 1, 2);
        Rule indent = grammar_repeat(builder, builder_one_of(builder, " \t"), 0, WIDEST_INDENT);
        builder->space = GRAMMAR_CHOICE(builder, RULE_EMPTY, builder_literal(builder, " "),
                                        GRAMMAR_SEQUENCE(builder, breaks, indent));
    }
    return builder->space;
}
