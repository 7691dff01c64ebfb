#include "text/grammar/dfa.h"

#include "base/utf8.h"

void draft_begin(DfaDraft *draft, GrammarBuilder *builder, const void *name, size_t size) {
    Budget *budget = builder->budget;
    *draft = (DfaDraft){.builder = builder,
                        .starts.budget = budget,
                        .edges.budget = budget,
                        .accepts.budget = budget};
    table_init(&draft->names, budget);
    builder_intern(builder, &draft->names, name, size);
    words_push(&draft->starts, 0);
}

bool draft_next(DfaDraft *draft, Slice *name) {
    GrammarBuilder *builder = draft->builder;
    if (draft->names.count > DFA_MOST_STATES) {
        builder_refuse(builder, "it needs more than %d states", DFA_MOST_STATES);
    }
    if (!builder_check(builder, &draft->accepts) || draft->accepts.length == draft->names.count) {
        return false;
    }
    *name = table_key(&draft->names, (uint32_t)draft->accepts.length);
    return true;
}

void draft_add_edge(DfaDraft *draft, int32_t last, const void *name, size_t size) {
    DfaEdge edge = {last, builder_intern(draft->builder, &draft->names, name, size)};
    DfaEdge *edges = (DfaEdge *)draft->edges.bytes;
    size_t count = draft->edges.length / sizeof edge;
    if (count > 0 && edges[count - 1].last < last && edges[count - 1].target == edge.target) {
        edges[count - 1].last = last;
    } else {
        buffer_append(&draft->edges, &edge, sizeof edge);
    }
}

void draft_end_state(DfaDraft *draft, bool accepts) {
    words_push(&draft->starts, (uint32_t)(draft->edges.length / sizeof(DfaEdge)));
    buffer_append(&draft->accepts, &accepts, sizeof accepts);
}

const Dfa *draft_finish(DfaDraft *draft) {
    GrammarBuilder *builder = draft->builder;
    Dfa made = {.count = draft->names.count,
                .starts = builder_keep(builder, &draft->starts),
                .edges = builder_keep(builder, &draft->edges),
                .accepts = builder_keep(builder, &draft->accepts)};
    table_free(&draft->names);
    Dfa *dfa = builder_alloc(builder, sizeof *dfa);
    if (dfa) {
        *dfa = made;
    }
    return dfa;
}

const Dfa *dfa_any(void) {
    static const uint32_t STARTS[] = {0, 1};
    static const DfaEdge EDGE = {LAST_CHARACTER, 0};
    static const bool ACCEPTS = true;
    static const Dfa ANY = {1, STARTS, &EDGE, &ACCEPTS};
    return &ANY;
}

static bool is_trap(const Dfa *dfa, uint32_t state) {
    DfaEdge edge = dfa->edges[dfa->starts[state]];
    return !dfa->accepts[state] && edge.last == LAST_CHARACTER && edge.target == state;
}

// A state is named by a pair of states, and the one trap by nothing.
static void explore_pair(DfaDraft *draft, const Dfa *a, const Dfa *b, Slice name) {
    uint32_t pair[2];
    memcpy(pair, name.bytes, sizeof pair);
    const DfaEdge *x = a->edges + a->starts[pair[0]];
    const DfaEdge *y = b->edges + b->starts[pair[1]];
    for (int32_t last = -1; last < LAST_CHARACTER;) {
        last = x->last < y->last ? x->last : y->last;
        uint32_t next[] = {x->target, y->target};
        draft_add_edge(draft, last, next,
                       is_trap(a, next[0]) || is_trap(b, next[1]) ? 0 : sizeof next);
        x += x->last == last;
        y += y->last == last;
    }
    draft_end_state(draft, a->accepts[pair[0]] && b->accepts[pair[1]]);
}

const Dfa *dfa_both(GrammarBuilder *builder, const Dfa *a, const Dfa *b) {
    if (!a || !b) {
        return NULL;
    }
    if (a == dfa_any() || b == dfa_any()) {
        return a == dfa_any() ? b : a;
    }
    DfaDraft draft;
    draft_begin(&draft, builder, (uint32_t[]){0, 0}, 2 * sizeof(uint32_t));
    for (Slice name; draft_next(&draft, &name);) {
        if (name.length > 0) {
            explore_pair(&draft, a, b, name);
        } else {
            draft_add_edge(&draft, LAST_CHARACTER, "", 0);
            draft_end_state(&draft, false);
        }
    }
    return draft_finish(&draft);
}

const Dfa *dfa_not(GrammarBuilder *builder, const Dfa *dfa) {
    bool *accepts = dfa ? builder_alloc(builder, dfa->count) : NULL;
    Dfa *inverse = accepts ? builder_alloc(builder, sizeof *inverse) : NULL;
    if (!inverse) {
        return NULL;
    }
    for (size_t i = 0; i < dfa->count; i++) {
        accepts[i] = !dfa->accepts[i];
    }
    *inverse = (Dfa){dfa->count, dfa->starts, dfa->edges, accepts};
    return inverse;
}

bool dfa_accepts(GrammarBuilder *builder, const Dfa *dfa, Slice text) {
    if (!dfa) {
        return false;
    }
    uint32_t state = 0;
    for (size_t at = 0; at < text.length;) {
        int32_t code;
        at += utf8_decode((Slice){text.bytes + at, text.length - at}, &code);
        if (!builder_spend(builder, dfa->starts[state + 1] - dfa->starts[state])) {
            return false;
        }
        const DfaEdge *edge = dfa->edges + dfa->starts[state];
        while (edge->last < code) {
            edge++;
        }
        state = edge->target;
    }
    return dfa->accepts[state];
}
