// Models to start with, for someone who has none.
#pragma once

#include <stddef.h>

#define SUGGESTIONS_CONTEXT 8192

// Memory is the plan's peak on the CPU at that context, rounded up. The list cannot ask the planner
// itself, having no config and no network.
typedef struct {
    const char *id;
    const char *remark;
    size_t resident_mib;
    size_t streamed_mib; // 0 if it has no experts to stream.
} Suggestion;

// The most capable first.
extern const Suggestion suggestions[];
extern const size_t suggestion_count;
