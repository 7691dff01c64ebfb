#include "chat/thought_budget.h"

#include "base/checked.h"
#include "chat/parse/cursor.h"

#define LONGEST_CLOSING 16

typedef enum {
    OUTSIDE, // A thought may yet open.
    THINKING,
    CLOSING,
    ANSWERING,
} Phase;

typedef struct {
    Phase phase;
    size_t matched; // Bytes of the marker that is awaited, or tokens of the closing.
    size_t spent;
} Progress;

typedef struct {
    const Tokenizer *tokenizer;
    ThoughtSyntax syntax;
    size_t allowance; // Before the closing.
    int32_t closing[LONGEST_CLOSING];
    size_t closing_length;
} Terms;

typedef struct {
    ConstraintSource base;
    const ConstraintSource *inner;
    Terms terms;
    bool starts_in_thought;
} Source;

typedef struct {
    Constraint base;
    Constraint *inner; // Or NULL.
    Terms terms;
    Progress progress;
} State;

// A marker's first byte does not recur in it. As for the parser, only Gemma's can follow an answer.
static void read_byte(const Terms *terms, Progress *progress, char byte) {
    Markers markers = thought_markers(terms->syntax);
    const char *awaited = progress->phase == THINKING ? markers.close : markers.open;
    Phase outside = terms->syntax == THOUGHTS_CHANNEL ? OUTSIDE : ANSWERING;
    if (byte != awaited[progress->matched]) {
        progress->matched = byte == *awaited;
        if (progress->phase == OUTSIDE && !is_space(byte)) {
            progress->phase = outside;
        }
    } else if (awaited[++progress->matched] == '\0') {
        progress->matched = 0;
        progress->phase = progress->phase == THINKING ? outside : THINKING;
    }
}

static void read_token(const Terms *terms, Progress *progress, int32_t token) {
    if (progress->phase == CLOSING) {
        if (++progress->matched == terms->closing_length) {
            progress->matched = 0;
            progress->phase = terms->syntax == THOUGHTS_CHANNEL ? OUTSIDE : ANSWERING;
        }
        return;
    }
    bool was_thinking = progress->phase == THINKING;
    Slice piece = tokenizer_piece(terms->tokenizer, token);
    for (size_t i = 0; i < piece.length && progress->phase != ANSWERING; i++) {
        read_byte(terms, progress, piece.bytes[i]);
    }
    progress->spent += was_thinking || progress->phase == THINKING;
}

static bool allows(Constraint *self, int32_t token, bool *allowed, Error *error) {
    Constraint *inner = ((State *)self)->inner;
    *allowed = true;
    return !inner || inner->calls->allows(inner, token, allowed, error);
}

// A grammar makes the closing wait for the end of a character.
static bool close_if_due(State *state, Error *error) {
    Progress *progress = &state->progress;
    bool is_due = progress->phase == THINKING && progress->spent >= state->terms.allowance;
    if (is_due && !allows(&state->base, state->terms.closing[0], &is_due, error)) {
        return false;
    }
    if (is_due) {
        progress->phase = CLOSING;
        progress->matched = 0;
    }
    return true;
}

static bool accept_token(Constraint *self, int32_t token, Error *error) {
    State *state = (State *)self;
    if (state->inner && !state->inner->calls->accept(state->inner, token, error)) {
        return false;
    }
    read_token(&state->terms, &state->progress, token);
    return close_if_due(state, error);
}

static int32_t forced(const Constraint *self) {
    const State *state = (const State *)self;
    const Progress *progress = &state->progress;
    if (progress->phase == CLOSING) {
        return state->terms.closing[progress->matched];
    }
    return state->inner ? state->inner->calls->forced(state->inner) : CONSTRAINT_UNFORCED;
}

static bool reserve(Constraint *self, Error *error) {
    Constraint *inner = ((State *)self)->inner;
    return !inner || inner->calls->reserve(inner, error);
}

static void shrink(Constraint *self) {
    constraint_shrink(((State *)self)->inner);
}

static bool mask(Constraint *self, const uint64_t **bits, Error *error) {
    Constraint *inner = ((State *)self)->inner;
    *bits = NULL;
    return !inner || inner->calls->mask(inner, bits, error);
}

static void free_state(Constraint *self) {
    constraint_free(((State *)self)->inner);
    budget_free(self);
}

static Constraint *start(const ConstraintSource *self, Budget *budget, Error *error) {
    static const ConstraintCalls calls = {.reserve = reserve,
                                          .shrink = shrink,
                                          .forced = forced,
                                          .allows = allows,
                                          .mask = mask,
                                          .accept = accept_token,
                                          .free = free_state};
    const Source *source = (const Source *)self;
    State *state = budget_alloc(budget, sizeof *state, error);
    if (!state) {
        return NULL;
    }
    state->base.calls = &calls;
    state->terms = source->terms;
    state->progress.phase = source->starts_in_thought ? THINKING : OUTSIDE;
    state->inner = source->inner ? source->inner->start(source->inner, budget, error) : NULL;
    if ((source->inner && !state->inner) || !close_if_due(state, error)) {
        free_state(&state->base);
        return NULL;
    }
    return &state->base;
}

// On a line of its own, as templates write it back.
static bool encode_closing(Terms *terms, Arena *arena, Error *error) {
    const char *text = arena_printf(arena, error, "\n%s", thought_markers(terms->syntax).close);
    TokenList tokens = {.budget = arena->budget};
    bool ok = text && tokenizer_encode(terms->tokenizer, slice_of(text), (EncodeOptions){0},
                                       &tokens, error);
    if (ok && (tokens.count == 0 || tokens.count > LONGEST_CLOSING)) {
        ok = error_set(error, ERROR_UNSUPPORTED,
                       "a thinking budget needs a tokenizer that can spell %s", text + 1);
    }
    if (ok) {
        terms->closing_length = tokens.count;
        memcpy(terms->closing, tokens.ids, tokens.count * sizeof *tokens.ids);
    }
    token_list_free(&tokens);
    return ok;
}

const ConstraintSource *thought_budget(const Tokenizer *tokenizer, const ReplySyntax *syntax,
                                       size_t budget, const ConstraintSource *inner, Arena *arena,
                                       Error *error) {
    Terms terms = {.tokenizer = tokenizer, .syntax = syntax->thoughts};
    Source *source = arena_alloc(arena, sizeof *source, error);
    if (!source || !encode_closing(&terms, arena, error)) {
        return NULL;
    }
    terms.allowance = budget - size_min(budget, terms.closing_length);
    *source = (Source){{start}, inner, terms, syntax->starts_in_thought};
    return &source->base;
}
