#include "text/grammar/machine.h"

#include "base/checked.h"

static CharacterRange range_of(const Dfa *dfa, uint32_t state, uint32_t edge) {
    return (CharacterRange){edge > dfa->starts[state] ? dfa->edges[edge - 1].last + 1 : 0,
                            dfa->edges[edge].last};
}

static bool can_be_spelled(CharacterRange range) {
    return range.first < 0xD800 || range.last > 0xDFFF;
}

// One more than the fewest `steps` of the states that a character leads to.
static uint32_t fewest_steps(const Dfa *dfa, uint32_t state, const uint32_t *steps) {
    uint32_t fewest = MACHINE_NO_WAY;
    for (uint32_t edge = dfa->starts[state]; edge < dfa->starts[state + 1]; edge++) {
        uint32_t after = steps[dfa->edges[edge].target];
        if (after < fewest - 1 && can_be_spelled(range_of(dfa, state, edge))) {
            fewest = after + 1;
        }
    }
    return fewest;
}

// The rows that nodes.h describes. States are numbered outward, so passes inward settle quickly.
static const uint32_t *find_shortest(GrammarBuilder *builder, const Dfa *dfa, size_t least) {
    size_t count = dfa->count;
    uint32_t *rows = builder_alloc(builder, size_mul(least + 1, count * sizeof *rows));
    if (!rows) {
        return NULL;
    }
    memset(rows, 0xFF, count * sizeof *rows);
    for (bool has_changed = true; has_changed && builder_spend(builder, dfa->starts[count]);) {
        has_changed = false;
        for (uint32_t state = dfa->count; state-- > 0;) {
            uint32_t steps = dfa->accepts[state] ? 0 : fewest_steps(dfa, state, rows);
            has_changed |= steps != rows[state];
            rows[state] = steps;
        }
    }
    for (size_t row = 1; row <= least && builder_spend(builder, dfa->starts[count]); row++) {
        for (uint32_t state = 0; state < count; state++) {
            rows[row * count + state] = fewest_steps(dfa, state, rows + (row - 1) * count);
        }
    }
    return builder_ok(builder) ? rows : NULL;
}

// The characters of this edge and of the later ones with its target. None if it is not the first.
static CharacterSet gather(GrammarBuilder *builder, const Dfa *dfa, uint32_t state, uint32_t first,
                           Buffer *ranges) {
    uint32_t target = dfa->edges[first].target;
    buffer_truncate(ranges, 0);
    for (uint32_t edge = dfa->starts[state]; edge < dfa->starts[state + 1]; edge++) {
        builder_spend(builder, 1);
        CharacterRange range = range_of(dfa, state, edge);
        if (dfa->edges[edge].target == target && edge < first) {
            break;
        }
        if (dfa->edges[edge].target == target && can_be_spelled(range)) {
            ranges_push(ranges, range.first, range.last);
        }
    }
    builder_check(builder, ranges);
    return (CharacterSet){(CharacterRange *)ranges->bytes, ranges->length / sizeof(CharacterRange)};
}

// Returns where each state's edges lie among the words.
static uint32_t *add_edges(GrammarBuilder *builder, const Dfa *dfa, const uint32_t *shortest,
                           Spelling spelling) {
    uint32_t *places = builder_alloc(builder, ((size_t)dfa->count + 1) * sizeof *places);
    Buffer edges = {.budget = builder->budget};
    Buffer ranges = {.budget = builder->budget};
    for (uint32_t state = 0; places && state < dfa->count && builder_ok(builder); state++) {
        for (uint32_t e = dfa->starts[state]; e < dfa->starts[state + 1] && builder_ok(builder);
             e++) {
            MachineEdge edge = {.target = dfa->edges[e].target};
            CharacterSet set = shortest[edge.target] == MACHINE_NO_WAY
                                   ? (CharacterSet){0}
                                   : gather(builder, dfa, state, e, &ranges);
            if (set.count > 0) {
                edge.character = characters_spell(builder, set, spelling);
                buffer_append(&edges, &edge, sizeof edge);
            }
        }
        places[state + 1] = words_count(&edges);
    }
    builder_check(builder, &edges);
    uint32_t first = builder_add_words(builder, edges.bytes, edges.length);
    for (size_t i = 0; places && i <= dfa->count; i++) {
        places[i] += first;
    }
    buffer_free(&edges);
    buffer_free(&ranges);
    return places;
}

Rule machine_rule(GrammarBuilder *builder, Language language, Spelling spelling) {
    const Dfa *dfa = language.dfa;
    const uint32_t *shortest =
        dfa && language.least <= language.most ? find_shortest(builder, dfa, language.least) : NULL;
    if (!shortest) {
        return RULE_NEVER;
    }
    size_t count = dfa->count;
    uint32_t fewest = shortest[language.least * count];
    if (fewest == MACHINE_NO_WAY || fewest > language.most) {
        return RULE_NEVER;
    }
    const uint32_t *places = add_edges(builder, dfa, shortest, spelling);
    uint32_t data = builder_add_words(builder, places, (count + 1) * sizeof *places);
    builder_add_words(builder, shortest, (language.least + 1) * count * sizeof *shortest);
    return builder_add_node(builder, (Node){.kind = NODE_MACHINE,
                                            .data = data,
                                            .count = dfa->count,
                                            .least = language.least,
                                            .most = language.most});
}
