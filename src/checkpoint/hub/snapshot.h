// The files that Apus needs from one revision of a model: whether they are cached, and getting
// them.
#pragma once

#include "checkpoint/hub.h"
#include "checkpoint/hub/cache.h"

typedef enum {
    SNAPSHOT_UNUSABLE,
    SNAPSHOT_USABLE, // It can run, but may lack a file such as the chat template.
    SNAPSHOT_WHOLE,
} SnapshotState;

// Looks at the cache's commit, without the network. Unless it is whole, `lack` says why.
SnapshotState snapshot_inspect(const Cache *cache, const HubOptions *options, Error *lack);

// Completes the cache's commit, or if it has none the one that the hub gives for `revision`. The
// ref moves last, so a failure leaves an older revision in use. See http_open for `patient`.
bool snapshot_fetch(Cache *cache, const char *id, const char *revision, const HubOptions *options,
                    bool patient, Error *error);
