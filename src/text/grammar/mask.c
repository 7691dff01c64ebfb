#include "text/grammar/mask.h"

#include "base/checked.h"

#define MOST_SURVEYED 256
#define ANY_LENGTH UINT8_MAX

// The states that plain text leads to, nearest first.
typedef struct {
    Automaton *automaton;
    State states[MOST_SURVEYED];
    size_t count;
} Survey;

// The well-formed UTF-8 above ASCII. Later bytes run from 0x80 to 0xBF.
static const struct {
    uint8_t first[2];
    uint8_t second[2];
    uint8_t later;
} SEQUENCES[] = {
    {{0xC2, 0xDF}, {0x80, 0xBF}, 0}, {{0xE0, 0xE0}, {0xA0, 0xBF}, 1},
    {{0xE1, 0xEC}, {0x80, 0xBF}, 1}, {{0xED, 0xED}, {0x80, 0x9F}, 1},
    {{0xEE, 0xEF}, {0x80, 0xBF}, 1}, {{0xF0, 0xF0}, {0x90, 0xBF}, 2},
    {{0xF1, 0xF3}, {0x80, 0xBF}, 2}, {{0xF4, 0xF4}, {0x80, 0x8F}, 2},
};

static bool note(Survey *survey, State state) {
    for (size_t i = survey->count; i-- > 0;) {
        if (survey->states[i] == state) {
            return true;
        }
    }
    if (state == STATE_DEAD || survey->count == MOST_SURVEYED) {
        return false;
    }
    survey->states[survey->count++] = state;
    return true;
}

// Whether each byte of a range may come, and then each of `later` more continuation bytes.
static bool takes_range(Survey *survey, State state, const uint8_t range[2], size_t later) {
    State previous = STATE_UNKNOWN;
    for (unsigned byte = range[0]; byte <= range[1]; byte++) {
        State next = automaton_step(survey->automaton, state, (uint8_t)byte);
        if (next != previous && !(later ? takes_range(survey, next, SEQUENCES[0].second, later - 1)
                                        : note(survey, next))) {
            return false;
        }
        previous = next;
    }
    return true;
}

static bool takes_any_plain_character(Survey *survey, State state) {
    State previous = STATE_UNKNOWN;
    for (uint8_t byte = ' '; byte < 0x80; byte++) {
        State next =
            is_plain_ascii(byte) ? automaton_step(survey->automaton, state, byte) : previous;
        if (next != previous && !note(survey, next)) {
            return false;
        }
        previous = next;
    }
    for (size_t i = 0; i < COUNT_OF(SEQUENCES); i++) {
        previous = STATE_UNKNOWN;
        for (unsigned byte = SEQUENCES[i].first[0]; byte <= SEQUENCES[i].first[1]; byte++) {
            State next = automaton_step(survey->automaton, state, (uint8_t)byte);
            if (next != previous &&
                !takes_range(survey, next, SEQUENCES[i].second, SEQUENCES[i].later)) {
                return false;
            }
            previous = next;
        }
    }
    return true;
}

// So many characters of any plain text may surely come: up to LEXICON_LENGTHS, or ANY_LENGTH.
static size_t plain_length(Automaton *automaton, State state) {
    Survey survey = {.automaton = automaton, .states = {state}, .count = 1};
    size_t done = 0;
    for (size_t length = 0; length < LEXICON_LENGTHS; length++) {
        for (size_t end = survey.count; done < end; done++) {
            if (!takes_any_plain_character(&survey, survey.states[done])) {
                return length;
            }
        }
        if (done == survey.count) {
            return ANY_LENGTH;
        }
    }
    return LEXICON_LENGTHS;
}

// Marks the allowed tokens that have more than `known` characters.
static size_t walk(const Trie *trie, Automaton *automaton, State state, size_t known,
                   uint64_t *mask) {
    State path[LEXICON_LONGEST_PIECE + 1] = {state};
    size_t visited = 0;
    for (size_t i = 0; i < trie->count; visited++) {
        const TrieNode *node = &trie->nodes[i];
        State next = node->longest > known
                         ? automaton_step(automaton, path[node->depth], node->byte)
                         : STATE_DEAD;
        if (next == STATE_DEAD) {
            i = node->after;
            continue;
        }
        if (node->token >= 0) {
            mask_set(mask, node->token);
        }
        path[node->depth + 1] = next;
        i++;
    }
    return visited;
}

size_t mask_compute(const Lexicon *lexicon, Automaton *automaton, State state, uint64_t *mask) {
    size_t length = plain_length(automaton, state);
    size_t words = lexicon->mask_words;
    memcpy(mask, lexicon->plain_masks + size_min(length, LEXICON_LENGTHS + 1) * words,
           words * sizeof *mask);
    automaton_mark_tokens(automaton, state, mask, lexicon->size);
    for (size_t i = 0; i < lexicon->stop_count && automaton_may_end(automaton, state); i++) {
        mask_set(mask, lexicon->stops[i]);
    }
    return walk(&lexicon->plain, automaton, state, length, mask) +
           walk(&lexicon->other, automaton, state, 0, mask);
}
