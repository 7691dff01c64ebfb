#include "engine/grammar_constraint.h"

typedef struct {
    ConstraintSource source;
    const Grammar *grammar;
    const Lexicon *lexicon;
} GrammarSource;

typedef struct {
    Constraint constraint;
    Matcher *matcher;
} GrammarConstraint;

static Matcher *matcher_of(Constraint *self) {
    return ((GrammarConstraint *)self)->matcher;
}

static bool reserve(Constraint *self, Error *error) {
    return matcher_reserve(matcher_of(self), error);
}

static void shrink(Constraint *self) {
    matcher_shrink(matcher_of(self));
}

static int32_t forced(const Constraint *self) {
    (void)self;
    return CONSTRAINT_UNFORCED;
}

static bool allows(Constraint *self, int32_t token, bool *allowed, Error *error) {
    return matcher_allows(matcher_of(self), token, allowed, error);
}

static bool find_mask(Constraint *self, const uint64_t **mask, Error *error) {
    *mask = matcher_mask(matcher_of(self), error);
    return *mask != NULL;
}

static bool accept_token(Constraint *self, int32_t token, Error *error) {
    return matcher_accept(matcher_of(self), token, error);
}

static void free_state(Constraint *self) {
    matcher_free(matcher_of(self));
    budget_free(self);
}

static const ConstraintCalls CALLS = {
    .reserve = reserve,
    .shrink = shrink,
    .forced = forced,
    .allows = allows,
    .mask = find_mask,
    .accept = accept_token,
    .free = free_state,
};

static Constraint *start(const ConstraintSource *self, Budget *budget, Error *error) {
    const GrammarSource *source = (const GrammarSource *)self;
    Matcher *matcher = matcher_create(budget, source->grammar, source->lexicon, error);
    GrammarConstraint *state = matcher ? budget_alloc(budget, sizeof *state, error) : NULL;
    if (!state) {
        matcher_free(matcher);
        return NULL;
    }
    *state = (GrammarConstraint){{&CALLS}, matcher};
    return &state->constraint;
}

const ConstraintSource *grammar_constraint(Arena *arena, const Grammar *grammar,
                                           const Lexicon *lexicon, Error *error) {
    GrammarSource *source = arena_alloc(arena, sizeof *source, error);
    if (!source) {
        return NULL;
    }
    *source = (GrammarSource){{start}, grammar, lexicon};
    return &source->source;
}
