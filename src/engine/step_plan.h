// Which rows go into the next step. Decode rows come first, so that streams keep flowing, and take
// turns if a step cannot hold them all. Prompts follow from the oldest on, but the shortest may
// take half of their rows, so that it does not wait for the whole of a long one.
#pragma once

#include "engine/job.h"
#include "engine/pace.h"

// Linked by `next_ready`, oldest first.
typedef struct {
    Choice *first;
    Choice *last;
    size_t count;
} ReadyList;

typedef struct {
    const ModelInfo *info;
    Pace pace;
    size_t turn; // Which stream is the first to get a row.
    size_t steps;
    bool may_hurry; // Full steps are slow, and no prompt has ended alone since the latest.

    ReadyList streams;
    ReadyList prefills;
    Choice *shortest;   // Of the prefills.
    size_t rows_wanted; // By them.

    Span *spans;      // [max_rows]
    Choice **choices; // Of each span.
    size_t span_count;
    size_t rows_left;
    size_t room_left; // For an image that cannot be split, and so may exceed those.
    size_t outputs_left;
    StepTime shape;
} StepPlan;

// Call step_plan_free even if this fails.
bool step_plan_init(StepPlan *plan, Budget *budget, const ModelInfo *info, Error *error);
void step_plan_free(StepPlan *plan);

// For each step: clear it, offer the choices that have their memory, fill it, and note its time.
void step_plan_clear(StepPlan *plan);
// Whether one more choice, with so many tokens to read, would get rows.
bool step_plan_would_serve(const StepPlan *plan, size_t unread);
void step_plan_offer(StepPlan *plan, Choice *choice);
void step_plan_fill(StepPlan *plan);
void step_plan_note_time(StepPlan *plan, double seconds);
