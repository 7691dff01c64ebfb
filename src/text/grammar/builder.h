// The builder from the inside. Its first failure sticks, so that code which builds need only check
// where it would loop or follow a pointer.
#pragma once

#include "text/grammar/nodes.h"
#include "text/grammar/table.h"

// In units of about a step of an inner loop, or two bytes of memory.
#define WORK_FOR_A_SCHEMA ((size_t)40 << 20)
#define WORK_FOR_ALL_SCHEMAS (3 * WORK_FOR_A_SCHEMA)

struct GrammarBuilder {
    Budget *budget;
    const Tokenizer *tokenizer;
    Arena arena;
    Buffer nodes;
    Buffer words;
    Error failure;
    size_t work_left;
    size_t schema_work; // Spent so far.
    Rule settled;       // Whether the nodes before it are live is known.

    // Rules that are made once. RULE_NEVER until then.
    Rule bytes[256];
    Rule space;
    Table remembered_keys;
    Buffer remembered;
};

static inline bool builder_ok(const GrammarBuilder *builder) {
    return builder->failure.code == ERROR_NONE;
}

// Fails with ERROR_UNSUPPORTED, unless it has already. False, to be returned.
PRINTF_LIKE(2) bool builder_refuse(GrammarBuilder *builder, const char *format, ...);

// Forgets a failure that was not for want of memory. What was being built is never used.
void builder_recover(GrammarBuilder *builder);

// These fail once the builder has.
bool builder_spend(GrammarBuilder *builder, size_t work);
void *builder_alloc(GrammarBuilder *builder, size_t size);
bool builder_check(GrammarBuilder *builder, const Buffer *buffer);
uint32_t builder_intern(GrammarBuilder *builder, Table *table, const void *key, size_t size);
// Moves a buffer's bytes to the builder's arena. The buffer is freed in any case.
void *builder_keep(GrammarBuilder *builder, Buffer *buffer);

// What was remembered under the key, or RULE_NEVER.
Rule builder_recall(GrammarBuilder *builder, const void *key, size_t size, uint32_t *place);
Rule builder_remember(GrammarBuilder *builder, uint32_t place, Rule rule);

// Returns the place of the words.
uint32_t builder_add_words(GrammarBuilder *builder, const void *words, size_t size);
Rule builder_add_node(GrammarBuilder *builder, Node node);
Rule builder_byte_set(GrammarBuilder *builder, const ByteSet *set);
// Any one of these bytes.
Rule builder_one_of(GrammarBuilder *builder, const char *bytes);
// A sequence or a choice of the rules in a buffer, which is freed.
Rule builder_join(GrammarBuilder *builder, NodeKind kind, Buffer *rules);

static inline Rule builder_literal(GrammarBuilder *builder, const char *text) {
    return grammar_literal(builder, slice_of(text));
}

static inline Node *builder_node(const GrammarBuilder *builder, Rule rule) {
    return (Node *)builder->nodes.bytes + rule;
}
