#include "text/grammar/liveness.h"

static bool is_live(const GrammarBuilder *builder, Rule rule) {
    return builder_node(builder, rule)->is_live;
}

static uint32_t count_live(const GrammarBuilder *builder, const Node *node) {
    uint32_t count = 0;
    for (uint32_t i = 0; i < node->count; i++) {
        count += is_live(builder, words_of(&builder->words)[node->data + i]);
    }
    return count;
}

static bool members_are_live(const GrammarBuilder *builder, const Node *node) {
    const MemberList *list = (const MemberList *)(words_of(&builder->words) + node->data);
    uint32_t required = 0;
    uint32_t live = 0;
    for (uint32_t i = 0; i < node->count; i++) {
        Member member = list->named[i];
        if (member.is_required && !is_live(builder, member.rule)) {
            return false;
        }
        required += member.is_required;
        live += is_live(builder, member.rule);
    }
    return required <= node->most && node->least <= node->most &&
           (live >= node->least || is_live(builder, list->other));
}

static bool comes_alive(const GrammarBuilder *builder, const Node *node) {
    switch (node->kind) {
    case NODE_SEQUENCE:
        return count_live(builder, node) == node->count;
    case NODE_CHOICE:
        return count_live(builder, node) > 0;
    case NODE_CALL:
        return is_live(builder, node->data);
    case NODE_REPEAT:
        return node->least == 0 || is_live(builder, node->data);
    case NODE_MEMBERS:
        return members_are_live(builder, node);
    default:
        return true;
    }
}

// Only a call refers to a later node, so it takes about a pass for each level of required nesting.
bool liveness_mark(GrammarBuilder *builder) {
    Rule first = builder->settled;
    Rule end = (Rule)(builder->nodes.length / sizeof(Node));
    for (bool has_changed = true; has_changed && builder_spend(builder, (end - first) / 4);) {
        has_changed = false;
        for (Rule rule = first; rule < end; rule++) {
            Node *node = builder_node(builder, rule);
            if (!node->is_live && builder_spend(builder, 1 + node->count / 4) &&
                comes_alive(builder, node)) {
                node->is_live = true;
                has_changed = true;
            }
        }
    }
    builder->settled = builder_ok(builder) ? end : first;
    return builder_ok(builder);
}

const Grammar *grammar_finish(GrammarBuilder *builder, Rule root, Arena *arena, Error *error) {
    if (!liveness_mark(builder)) {
        *error = builder->failure;
        return NULL;
    }
    if (!is_live(builder, root)) {
        error_format(error, ERROR_INVALID, "no reply can match the format");
        return NULL;
    }
    size_t size = sizeof(Grammar) + builder->nodes.length + builder->words.length;
    Grammar *grammar = arena_alloc(arena, size, error);
    if (grammar) {
        grammar->size = size;
        grammar->root = root;
        grammar->node_count = (uint32_t)(builder->nodes.length / sizeof(Node));
        memcpy(grammar->nodes, builder->nodes.bytes, builder->nodes.length);
        memcpy(grammar->nodes + grammar->node_count, builder->words.bytes, builder->words.length);
    }
    return grammar;
}
