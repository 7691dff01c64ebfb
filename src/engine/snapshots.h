// Where a sequence that cannot rewind stops for a snapshot while it reads its prompt. Each stop
// ends a span and costs a copy of the state, so a long history gets few.
#pragma once

#include "engine/cache/prompt_cache.h"
#include "engine/engine.h"

// Sharing fewer tokens than this is not worth a stop, nor a wait.
#define SNAPSHOT_LEAST_GAIN 32
// Between stops, and in a reply, one is also taken after any step that ends so far from the last.
#define SNAPSHOT_INTERVAL 1024

typedef struct {
    size_t position;
    bool is_shared; // Other prompts part from this one here.
} SnapshotStop;

// Start one zeroed.
typedef struct {
    size_t count;
    SnapshotStop stops[32]; // In no order.
} SnapshotPlan;

Landmarks snapshots_landmarks(const JobRequest *request);
// Adds the stops of a prompt that is read from `start` on. The cache knows its first `shared`
// tokens, though it may lack their state.
void snapshots_plan(SnapshotPlan *plan, const JobRequest *request, size_t start, size_t shared);
// For another prompt that parts at `position`: a stop after `start`, there or shortly before.
// Returns where it is, or 0 if there is no room for it.
size_t snapshots_share(SnapshotPlan *plan, size_t start, size_t position);
// The first stop after `position`, or one at SIZE_MAX.
SnapshotStop snapshots_next(const SnapshotPlan *plan, size_t position);
