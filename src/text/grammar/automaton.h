// A deterministic automaton over bytes, built only as far as it is walked. A state is the set of
// stacks that the text so far could have led to.
#pragma once

#include "text/grammar/frames.h"

typedef uint16_t State;

#define STATE_DEAD ((State)0)
#define STATE_UNKNOWN ((State)UINT16_MAX)

// After a failure, which is in `frames`, every step that is not known leads to STATE_DEAD.
typedef struct {
    Frames frames;
    Table states;
    Buffer steps;      // State[256] for each state.
    Buffer expansions; // For a frame, the state that it alone expands to, or STATE_DEAD if unknown.
} Automaton;

void automaton_init(Automaton *automaton, Budget *budget, const Grammar *grammar);
void automaton_free(Automaton *automaton);
// Most of the bytes that it holds.
size_t automaton_size(const Automaton *automaton);

State automaton_start(Automaton *automaton);
State automaton_find_step(Automaton *automaton, State state, uint8_t byte);
State automaton_step_token(Automaton *automaton, State state, int32_t token);
bool automaton_may_end(const Automaton *automaton, State state);
// Sets the bits of the tokens below `size` that the grammar names here.
void automaton_mark_tokens(const Automaton *automaton, State state, uint64_t *mask, size_t size);
// Forgets all but this state, which gets a new number.
bool automaton_keep_only(Automaton *automaton, State *state);

static inline State automaton_step(Automaton *automaton, State state, uint8_t byte) {
    State next = ((const State *)automaton->steps.bytes)[(size_t)state * 256 + byte];
    return next != STATE_UNKNOWN ? next : automaton_find_step(automaton, state, byte);
}
