// Thompson's construction, and then the subset construction.
#include "text/grammar/expression.h"

#include "base/utf8.h"

#define MATCHED 0 // The place after a match. Any text may follow.

// A place in the expression. EXPRESSION_CHOICE goes on to both `next` and `other`.
typedef struct {
    ExpressionKind kind;
    CharacterSet characters;
    uint32_t next;
    uint32_t other;
    uint32_t visit;
} Place;

typedef struct {
    GrammarBuilder *builder;
    Buffer places;
    uint32_t start;
    uint32_t visit;
    Buffer pending;
    Buffer reached; // What the latest closure found: the name of a state.
    Buffer state;   // The places of the state being explored.
    Buffer cuts;
} Search;

Expression *expression_add(GrammarBuilder *builder, Expression *parent, ExpressionKind kind) {
    Expression *part = builder_alloc(builder, sizeof *part);
    if (part) {
        part->kind = kind;
    }
    if (part && parent) {
        part->previous = parent->last_part;
        parent->last_part = part;
    }
    return part;
}

void expression_add_characters(GrammarBuilder *builder, Expression *parent, CharacterSet set) {
    Expression *part = expression_add(builder, parent, EXPRESSION_CHARACTER);
    if (part) {
        part->characters = set;
    }
}

static Place *place_at(const Search *search, uint32_t index) {
    return (Place *)search->places.bytes + index;
}

static uint32_t add_place(Search *search, Place place) {
    uint32_t index = (uint32_t)(search->places.length / sizeof place);
    if (builder_spend(search->builder, sizeof place)) {
        buffer_append(&search->places, &place, sizeof place);
    }
    return builder_check(search->builder, &search->places) ? index : MATCHED;
}

static uint32_t add_fork(Search *search, uint32_t next, uint32_t other) {
    return add_place(search, (Place){.kind = EXPRESSION_CHOICE, .next = next, .other = other});
}

static uint32_t lay_out(Search *search, const Expression *expression, uint32_t next);

static uint32_t lay_out_repeat(Search *search, const Expression *repeat, uint32_t next) {
    uint32_t start = next;
    if (repeat->most == GRAMMAR_UNBOUNDED) {
        start = add_fork(search, next, next);
        uint32_t body = lay_out(search, repeat->last_part, start);
        if (builder_ok(search->builder)) {
            place_at(search, start)->other = body;
        }
    } else {
        for (uint32_t i = repeat->least; i < repeat->most && builder_ok(search->builder); i++) {
            start = add_fork(search, lay_out(search, repeat->last_part, start), next);
        }
    }
    for (uint32_t i = 0; i < repeat->least && builder_ok(search->builder); i++) {
        start = lay_out(search, repeat->last_part, start);
    }
    return start;
}

// Returns the place from which the expression leads to `next`.
static uint32_t lay_out(Search *search, const Expression *expression, uint32_t next) {
    if (!builder_spend(search->builder, 2)) {
        return MATCHED;
    }
    const Expression *part = expression->last_part;
    switch (expression->kind) {
    case EXPRESSION_SEQUENCE:
        for (; part; part = part->previous) {
            next = lay_out(search, part, next);
        }
        return next;
    case EXPRESSION_CHOICE: {
        uint32_t start = add_place(search, (Place){.kind = EXPRESSION_CHARACTER}); // Leads nowhere.
        for (; part; part = part->previous) {
            start = add_fork(search, lay_out(search, part, next), start);
        }
        return start;
    }
    case EXPRESSION_REPEAT:
        return lay_out_repeat(search, expression, next);
    default:
        return add_place(
            search,
            (Place){.kind = expression->kind, .characters = expression->characters, .next = next});
    }
}

// Follows the pending places as far as they go without a character. True if that is a match.
static bool close_over(Search *search, bool at_start, bool at_end) {
    search->visit++;
    buffer_truncate(&search->reached, 0);
    while (search->pending.length > 0 && builder_spend(search->builder, 4)) {
        uint32_t index = words_pop(&search->pending);
        Place *place = place_at(search, index);
        if (index == MATCHED) {
            buffer_truncate(&search->pending, 0);
            buffer_truncate(&search->reached, 0);
            words_push(&search->reached, MATCHED);
            return true;
        }
        if (place->visit == search->visit) {
            continue;
        }
        place->visit = search->visit;
        if (place->kind == EXPRESSION_CHOICE) {
            words_push(&search->pending, place->next);
            words_push(&search->pending, place->other);
        } else if (place->kind == EXPRESSION_START ? at_start
                                                   : place->kind == EXPRESSION_END && at_end) {
            words_push(&search->pending, place->next);
        } else if (place->kind == EXPRESSION_END || place->characters.count > 0) {
            words_push(&search->reached, index);
        }
    }
    words_sort(&search->reached);
    return false;
}

// The last characters of the runs that the state's places treat alike.
static void find_cuts(Search *search) {
    buffer_truncate(&search->cuts, 0);
    words_push(&search->cuts, LAST_CHARACTER);
    for (uint32_t i = 0; i < words_count(&search->state); i++) {
        CharacterSet set = place_at(search, words_of(&search->state)[i])->characters;
        for (size_t r = 0; r < set.count && builder_spend(search->builder, 16); r++) {
            words_push(&search->cuts,
                       set.ranges[r].first > 0 ? set.ranges[r].first - 1 : LAST_CHARACTER);
            words_push(&search->cuts, set.ranges[r].last);
        }
    }
    words_sort(&search->cuts);
}

static void explore(Search *search, DfaDraft *draft) {
    const uint32_t *state = words_of(&search->state);
    uint32_t count = words_count(&search->state);
    find_cuts(search);
    for (uint32_t c = 0; c < words_count(&search->cuts) && builder_spend(search->builder, count);
         c++) {
        int32_t last = (int32_t)words_of(&search->cuts)[c];
        words_push(&search->pending, search->start); // A match may begin anywhere.
        for (uint32_t i = 0; i < count; i++) {
            const Place *place = place_at(search, state[i]);
            if (state[i] == MATCHED || characters_have(place->characters, last)) {
                words_push(&search->pending, place->next);
            }
        }
        close_over(search, false, false);
        draft_add_edge(draft, last, search->reached.bytes, search->reached.length);
    }
    buffer_append(&search->pending, state, search->state.length);
    draft_end_state(draft, close_over(search, false, true));
}

const Dfa *expression_search(GrammarBuilder *builder, const Expression *expression) {
    Search search = {.builder = builder};
    Buffer *buffers[] = {&search.places, &search.pending, &search.reached,
                         &search.state,  &search.cuts,    NULL};
    for (Buffer **buffer = buffers; *buffer; buffer++) {
        (*buffer)->budget = builder->budget;
    }
    add_place(&search, (Place){.next = MATCHED});
    search.start = lay_out(&search, expression, MATCHED);
    words_push(&search.pending, search.start);
    close_over(&search, true, false);

    DfaDraft draft;
    draft_begin(&draft, builder, search.reached.bytes, search.reached.length);
    for (Slice name; draft_next(&draft, &name);) {
        buffer_truncate(&search.state, 0);
        buffer_append(&search.state, name.bytes, name.length);
        explore(&search, &draft);
    }
    for (Buffer **buffer = buffers; *buffer; buffer++) {
        builder_check(builder, *buffer);
        buffer_free(*buffer);
    }
    return draft_finish(&draft);
}

static void add_words(GrammarBuilder *builder, Expression *parent, const Slice *words,
                      size_t count) {
    Expression *choice = expression_add(builder, parent, EXPRESSION_CHOICE);
    for (size_t i = 0; i < count; i++) {
        Expression *word = expression_add(builder, choice, EXPRESSION_SEQUENCE);
        for (size_t at = 0; at < words[i].length && builder_ok(builder);) {
            int32_t code;
            at += utf8_decode((Slice){words[i].bytes + at, words[i].length - at}, &code);
            expression_add_characters(builder, word,
                                      characters_one(builder, code < 0 ? UTF8_REPLACEMENT : code));
        }
    }
}

const Dfa *dfa_of_words(GrammarBuilder *builder, const Slice *words, size_t count) {
    Expression whole = {.kind = EXPRESSION_SEQUENCE};
    expression_add(builder, &whole, EXPRESSION_START);
    add_words(builder, &whole, words, count);
    expression_add(builder, &whole, EXPRESSION_END);
    return expression_search(builder, &whole);
}

const Dfa *dfa_containing(GrammarBuilder *builder, const Slice *words, size_t count) {
    Expression whole = {.kind = EXPRESSION_SEQUENCE};
    add_words(builder, &whole, words, count);
    return expression_search(builder, &whole);
}
