// The inside of a ModelPool, which the leases' side and the keeper's thread share.
#pragma once

#include "engine/thread.h"
#include "server/served_model.h"

struct ModelPool {
    PoolOptions options;
    ServedModel *only; // NULL if requests choose.
    // Where they choose, the limit is divided, so that no model can take what another's plan counts
    // on. Otherwise the model and the requests have the process's budget in common.
    Budget requests;
    size_t room;   // For the models' shares.
    Thread keeper; // Only if there is ever something to load or unload.

    pthread_mutex_t lock; // Guards what follows, and the records. No load or unload holds it.
    pthread_cond_t changed;
    ServedModel *models;  // The one that was used last comes first.
    ServedModel *leaving; // In the way of the oldest lease that waits, so it gets no new users.
    Lease *waiting;       // Oldest first.
    size_t leases;
    bool is_loading;
    bool is_stopping;
    PoolStatus past; // What the unloaded models left of the totals.
};

// All of these are called with the lock held.
// Waits for `changed`, up to a time by system_seconds that may be INFINITY.
void pool_sleep_until(ModelPool *pool, double deadline);
// Ends the wait of every lease for `model`, or for any if that is NULL. Without `failure` they are
// granted.
void pool_settle(ModelPool *pool, const ServedModel *model, const Error *failure);
size_t pool_peak_memory(const ModelPool *pool);
// Gives up the lock while it frees the assistant.
void pool_unload(ModelPool *pool, ServedModel *model);

// The keeper's thread. It returns once the pool is stopping.
void *pool_keep(void *argument);
