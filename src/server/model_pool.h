// The models that a server answers with. A request leases one; a thread of the pool loads what is
// asked for, and unloads what is idle or in the way. No call but pool_wait waits for that thread.
// All calls but pool_close are safe from any thread.
#pragma once

#include "server/partition.h"

#define POOL_MAX_LEASES 512

typedef struct ModelPool ModelPool;
typedef struct ServedModel ServedModel;

typedef struct {
    // With a name, that model is loaded at once and answers to every name. With none, a request
    // names a model of the Hugging Face cache. The pool sets the limit and the budget.
    AssistantOptions assistant;
    Budget *budget;      // The whole process's, with nothing charged for the program yet.
    double idle_seconds; // A model that is unused for so long is unloaded. 0 is never.
    Log swiftlm_log;
} PoolOptions;

typedef enum {
    LEASE_NONE,
    LEASE_WAITING,
    LEASE_GRANTED,
    LEASE_FAILED
} LeaseState;

// Start one zeroed. It must stay where it is until it is released.
typedef struct Lease {
    const char *name;     // The model's own. It lives as long as the pool.
    Assistant *assistant; // Once pool_wait has said LEASE_GRANTED.
    // The pool's.
    LeaseState state;
    ServedModel *model;
    struct Lease *next;
    Error error;
} Lease;

// A model that is loaded, or once was.
typedef struct {
    const char *name;
    bool is_loaded;
    size_t context;
    Plan plan;
    bool sees;
    bool hears;
    Partition partition;
} ModelState;

// Sums over the models. The totals include those that were unloaded.
typedef struct {
    size_t memory; // In use, by the budgets' count.
    size_t peak_memory;
    size_t memory_limit;
    size_t gpu_memory;
    EngineStats engine;
    ExpertStats experts;
    size_t loaded;
    size_t waiting; // Leases.
    uint64_t loads;
    Error failure; // Of a device, or else ERROR_NONE.
} PoolStatus;

ModelPool *pool_open(const PoolOptions *options, Error *error);
// Fails the leases that wait or come later, and every model's replies, with ERROR_CANCELLED.
void pool_shut_down(ModelPool *pool);
// Its leases must be released first. False if a load is under way: that cannot be interrupted, so
// only the other models are closed, and the process should end without another call.
bool pool_close(ModelPool *pool);

// Pays for connections and requests. It outlives the models.
Budget *pool_request_budget(ModelPool *pool);
// NULL if requests choose among the cached models.
const char *pool_only_model(const ModelPool *pool);

// Leases are granted in order, but one for a model that is ready does not wait for a load.
// ERROR_NOT_FOUND if there is no such model, and ERROR_QUEUE_FULL past POOL_MAX_LEASES.
bool pool_request(ModelPool *pool, const char *name, Lease *lease, Error *error);
// Waits up to `seconds`. With LEASE_FAILED, the error says why the model was not loaded.
LeaseState pool_wait(ModelPool *pool, Lease *lease, double seconds, Error *error);
// In any state. Everything that was made with its assistant must be freed first.
void pool_release(ModelPool *pool, Lease *lease);

PoolStatus pool_status(ModelPool *pool);
// Index 0 is the model that was used last. False past the end.
bool pool_model_state(ModelPool *pool, size_t index, ModelState *state);
