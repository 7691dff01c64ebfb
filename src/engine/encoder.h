// Runs the towers between steps, for one item at a time. A slow encoding takes turns with the steps
// of other jobs, and stops as soon as nobody wants it.
#pragma once

#include "engine/state_store.h"

// Start one zeroed.
typedef struct {
    Choice *chosen;  // For this round.
    uint64_t ticket; // Of the item that a tower was last started on.
    uint64_t encodes;
} Encoder;

// For each round: clear it, offer the choices that have their memory, oldest first, and after the
// step give it a turn.
static inline void encoder_clear(Encoder *encoder) {
    encoder->chosen = NULL;
}

// False if the choice does not wait for a tower.
bool encoder_offer(Encoder *encoder, Choice *choice);
// Takes about as long as the step did, within bounds. A failure ends only the job that it is for,
// unless it is ERROR_DEVICE.
bool encoder_take_turn(Encoder *encoder, StateStore *store, double step_seconds, Error *fatal);
