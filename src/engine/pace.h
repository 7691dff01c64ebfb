// How many rows of prompts may share a step with streams that wait for their next token. It follows
// the measured time of steps; the size of a step changes no bit.
#pragma once

#include <stddef.h>

// Steps aim at this, or at PACE_SLOWDOWN times a step that only decodes if that is longer.
#define PACE_SECONDS 0.5
#define PACE_SLOWDOWN 4
#define PACE_LEAST_ROWS 8

typedef struct {
    size_t decode_rows;
    size_t prefill_rows;
    size_t depth; // The mean position of the rows.
    double seconds;
} StepTime;

// Start one zeroed.
typedef struct {
    StepTime latest;
    double decode_seconds; // A moving mean.
} Pace;

void pace_note(Pace *pace, StepTime step);
// For prompts that are read at up to `depth`, beside streams that each get a row every `turns`
// steps.
size_t pace_prefill_rows(const Pace *pace, size_t decode_rows, size_t turns, size_t depth);
