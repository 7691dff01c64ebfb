// Has an engine generate the two replies, in ways that use its different parts.
#pragma once

#include "engine/engine.h"
#include "verify/trace.h"

typedef enum {
    GENERATE_ALONE,
    GENERATE_RESUMED, // Each stops halfway, and a second job has that half in its prompt.
    GENERATE_BATCHED, // Both at once, each with a second choice, while another prompt is read.
} Manner;

typedef struct {
    Trace trace;
    size_t cached; // The fewest tokens that a cache gave to a reply's last job.
    size_t drafts;
    size_t accepted_drafts;
} Generation;

#define BATCHED_SEQUENCES (2 * REPLY_KINDS + 1)

// The trace must have been initialized.
bool generation_run(Engine *engine, Budget *budget, const Exercise *exercise, Manner manner,
                    Generation *generation, Error *error);
