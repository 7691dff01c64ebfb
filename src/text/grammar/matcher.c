#include "text/matcher.h"

#include "base/checked.h"
#include "text/grammar/mask.h"

#define KEPT_MASKS 8
#define NODES_WORTH_KEEPING 2000
// The automaton is forgotten when it has grown by this much, or by as much as was last kept.
#define GROWTH_BETWEEN_PURGES (2 * MIB)
#define GROWTH_WORTH_A_PURGE (32 * KIB)
#define SPARE_MEMORY (768 * KIB)

struct Matcher {
    const Lexicon *lexicon;
    Grammar *grammar;
    Automaton automaton;
    Budget *budget;
    // The automaton grows in the middle of a step, when the engine cannot evict. So this much is
    // charged beforehand, and refunded just as it may be needed.
    size_t reserved;
    size_t size_after_purge;

    State state;

    State mask_states[KEPT_MASKS]; // STATE_DEAD for a free place.
    size_t next_mask;
    uint64_t masks[]; // [KEPT_MASKS][mask_words]
};

static bool check(const Matcher *matcher, Error *error) {
    const Frames *frames = &matcher->automaton.frames;
    if (!frames_ok(frames)) {
        *error = frames->failure;
    }
    return frames_ok(frames);
}

static void release_reserve(Matcher *matcher) {
    budget_refund(matcher->budget, matcher->reserved);
    matcher->reserved = 0;
}

static void purge_if_grown(Matcher *matcher, size_t growth) {
    Automaton *automaton = &matcher->automaton;
    if (frames_ok(&automaton->frames) &&
        automaton_size(automaton) > matcher->size_after_purge + growth) {
        automaton_keep_only(automaton, &matcher->state);
        memset(matcher->mask_states, 0, sizeof matcher->mask_states);
        matcher->size_after_purge = automaton_size(automaton);
    }
}

bool matcher_reserve(Matcher *matcher, Error *error) {
    release_reserve(matcher);
    size_t size = 2 * automaton_size(&matcher->automaton) + SPARE_MEMORY;
    matcher->reserved = budget_charge(matcher->budget, size, error) ? size : 0;
    return matcher->reserved > 0;
}

void matcher_shrink(Matcher *matcher) {
    release_reserve(matcher);
    purge_if_grown(matcher, GROWTH_WORTH_A_PURGE);
}

static bool begin_call(Matcher *matcher, Error *error) {
    release_reserve(matcher);
    purge_if_grown(matcher, size_max(matcher->size_after_purge, GROWTH_BETWEEN_PURGES));
    return check(matcher, error);
}

Matcher *matcher_create(Budget *budget, const Grammar *grammar, const Lexicon *lexicon,
                        Error *error) {
    size_t masks_size = KEPT_MASKS * lexicon->mask_words * sizeof(uint64_t);
    Matcher *matcher = budget_alloc(budget, sizeof *matcher + masks_size + grammar->size, error);
    if (!matcher) {
        return NULL;
    }
    matcher->lexicon = lexicon;
    matcher->grammar = memcpy((char *)matcher->masks + masks_size, grammar, grammar->size);
    matcher->budget = budget;
    automaton_init(&matcher->automaton, budget, matcher->grammar);
    matcher->automaton.frames.work_left = MOST_WORK_SAVED;
    matcher->state = automaton_start(&matcher->automaton);
    if (!check(matcher, error)) {
        matcher_free(matcher);
        return NULL;
    }
    return matcher;
}

void matcher_free(Matcher *matcher) {
    if (matcher) {
        automaton_free(&matcher->automaton);
        release_reserve(matcher);
        budget_free(matcher);
    }
}

static State step(Matcher *matcher, int32_t token) {
    const Lexicon *lexicon = matcher->lexicon;
    Automaton *automaton = &matcher->automaton;
    State state = matcher->state;
    PieceKind kind = (size_t)token < lexicon->size ? lexicon->kinds[token] : PIECE_NONE;
    if (kind == PIECE_PLAIN || kind == PIECE_OTHER) {
        Slice piece = tokenizer_piece(lexicon->tokenizer, token);
        for (size_t i = 0; i < piece.length; i++) {
            state = automaton_step(automaton, state, (uint8_t)piece.bytes[i]);
        }
        return state;
    }
    // A stop token that is accepted did not end the reply, and changes nothing.
    State next = automaton_step_token(automaton, state, token);
    bool stays = next == STATE_DEAD && kind == PIECE_STOP && automaton_may_end(automaton, state);
    return stays ? state : next;
}

bool matcher_allows(Matcher *matcher, int32_t token, bool *allowed, Error *error) {
    *allowed = begin_call(matcher, error) && step(matcher, token) != STATE_DEAD;
    return check(matcher, error);
}

const uint64_t *matcher_mask(Matcher *matcher, Error *error) {
    if (!begin_call(matcher, error)) {
        return NULL;
    }
    State state = matcher->state;
    size_t words = matcher->lexicon->mask_words;
    for (size_t i = 0; i < KEPT_MASKS; i++) {
        if (matcher->mask_states[i] == state) {
            return matcher->masks + i * words;
        }
    }
    uint64_t *mask = matcher->masks + matcher->next_mask * words;
    matcher->mask_states[matcher->next_mask] = state;
    if (mask_compute(matcher->lexicon, &matcher->automaton, state, mask) >= NODES_WORTH_KEEPING) {
        matcher->next_mask = (matcher->next_mask + 1) % KEPT_MASKS;
    }
    return check(matcher, error) ? mask : NULL;
}

bool matcher_accept(Matcher *matcher, int32_t token, Error *error) {
    State next = begin_call(matcher, error) ? step(matcher, token) : STATE_DEAD;
    if (next == STATE_DEAD) {
        return check(matcher, error) &&
               error_set(error, ERROR_INVALID, "the reply's format does not allow token %d", token);
    }
    size_t *work = &matcher->automaton.frames.work_left;
    *work = size_min(*work + WORK_FOR_A_TOKEN, MOST_WORK_SAVED);
    matcher->state = next;
    return true;
}
