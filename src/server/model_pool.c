// The pool's life, its leases and its status. pool_keeper.c loads and unloads.
#include <math.h>
#include <time.h>

#include "base/checked.h"
#include "base/system.h"
#include "checkpoint/hub.h"
#include "server/pool_state.h"
#include "server/swiftlm_log.h"

// Where the limit is divided, connections and requests get a sixteenth of it, within these bounds.
#define LEAST_FOR_REQUESTS (16 * MIB)
#define MOST_FOR_REQUESTS GIB
#define LONGEST_SLEEP 3600.0

static const Error shut_down = {ERROR_CANCELLED, "the server is shutting down"};

void pool_sleep_until(ModelPool *pool, double deadline) {
    deadline = fmin(deadline, system_seconds() + LONGEST_SLEEP);
    struct timespec until = {(time_t)deadline, (long)(fmod(deadline, 1) * 1e9)};
    pthread_cond_clockwait(&pool->changed, &pool->lock, CLOCK_MONOTONIC, &until);
}

static void grant(ModelPool *pool, Lease *lease) {
    ServedModel *model = lease->model;
    lease->state = LEASE_GRANTED;
    lease->assistant = model->assistant;
    model->users++;
    ServedModel **link = &pool->models;
    while (*link != model) {
        link = &(*link)->next;
    }
    *link = model->next;
    model->next = pool->models;
    pool->models = model;
}

void pool_settle(ModelPool *pool, const ServedModel *model, const Error *failure) {
    for (Lease **link = &pool->waiting; *link;) {
        Lease *lease = *link;
        if (model && lease->model != model) {
            link = &lease->next;
            continue;
        }
        *link = lease->next;
        if (failure) {
            lease->state = LEASE_FAILED;
            lease->error = *failure;
        } else {
            grant(pool, lease);
        }
    }
    pthread_cond_broadcast(&pool->changed);
}

// The link that points to `lease`, or with NULL the one at the end.
static Lease **find_waiting(ModelPool *pool, const Lease *lease) {
    Lease **link = &pool->waiting;
    while (*link != lease) {
        link = &(*link)->next;
    }
    return link;
}

static ServedModel **find_record(ModelPool *pool, const char *name) {
    ServedModel **link = &pool->models;
    while (*link && strcmp((*link)->name, name) != 0) {
        link = &(*link)->next;
    }
    return link;
}

// The cache is read again for a model that is not loaded, as it may have been updated or removed.
// That gives up the lock.
static ServedModel *find_model(ModelPool *pool, const char *name, Error *error) {
    ServedModel *model = *find_record(pool, name);
    if (model && model->assistant) {
        return model;
    }
    Path folder;
    pthread_mutex_unlock(&pool->lock);
    bool is_cached = hub_find_cached(name, &pool->requests, &folder, error);
    pthread_mutex_lock(&pool->lock);
    if (!is_cached) {
        return NULL;
    }
    ServedModel **link = find_record(pool, name);
    if (!*link) {
        *link = served_model_create(&pool->requests, name, folder.text, error);
    } else if (strcmp((*link)->folder.text, folder.text) != 0) {
        (*link)->folder = folder;
        (*link)->need = 0;
    }
    return *link;
}

static bool has_room(const ModelPool *pool, Error *error) {
    if (pool->is_stopping) {
        *error = shut_down;
        return false;
    }
    return pool->leases < POOL_MAX_LEASES ||
           error_set(error, ERROR_QUEUE_FULL,
                     "the queue is full: %d requests are running or waiting; try again later",
                     POOL_MAX_LEASES);
}

bool pool_request(ModelPool *pool, const char *name, Lease *lease, Error *error) {
    pthread_mutex_lock(&pool->lock);
    ServedModel *model = pool->only ? pool->only : find_model(pool, name, error);
    bool ok = model && has_room(pool, error);
    if (ok) {
        pool->leases++;
        *lease = (Lease){.name = model->name, .state = LEASE_WAITING, .model = model};
        if (model->assistant && model != pool->leaving) {
            grant(pool, lease);
        } else {
            *find_waiting(pool, NULL) = lease;
            pthread_cond_broadcast(&pool->changed);
        }
    }
    pthread_mutex_unlock(&pool->lock);
    return ok;
}

LeaseState pool_wait(ModelPool *pool, Lease *lease, double seconds, Error *error) {
    double deadline = system_seconds() + seconds;
    pthread_mutex_lock(&pool->lock);
    while (lease->state == LEASE_WAITING && system_seconds() < deadline) {
        pool_sleep_until(pool, deadline);
    }
    LeaseState state = lease->state;
    pthread_mutex_unlock(&pool->lock);
    if (state == LEASE_FAILED) {
        *error = lease->error;
    }
    return state;
}

void pool_release(ModelPool *pool, Lease *lease) {
    if (!lease->model) {
        return;
    }
    pthread_mutex_lock(&pool->lock);
    if (lease->state == LEASE_WAITING) {
        *find_waiting(pool, lease) = lease->next;
    } else if (lease->state == LEASE_GRANTED) {
        lease->model->users--;
        lease->model->idle_since = system_seconds();
    }
    pool->leases--;
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
    *lease = (Lease){0};
}

// The parts may not all have peaked at once, so with several models it errs upward.
size_t pool_peak_memory(const ModelPool *pool) {
    size_t peak = atomic_load(&pool->options.budget->peak) + atomic_load(&pool->requests.peak);
    for (const ServedModel *model = pool->models; model; model = model->next) {
        peak += atomic_load(&model->share.peak);
    }
    return size_max(peak, pool->past.peak_memory);
}

PoolStatus pool_status(ModelPool *pool) {
    const Budget *process = pool->options.budget;
    pthread_mutex_lock(&pool->lock);
    PoolStatus status = pool->past;
    status.memory = atomic_load(&process->used) + atomic_load(&pool->requests.used);
    status.memory_limit = process->limit;
    for (const ServedModel *model = pool->models; model; model = model->next) {
        status.memory += atomic_load(&model->share.used);
        if (model->assistant) {
            served_model_add_totals(model, &status);
            served_model_add_present(model, &status);
        }
    }
    status.peak_memory = size_max(status.memory, pool_peak_memory(pool));
    for (const Lease *lease = pool->waiting; lease; lease = lease->next) {
        status.waiting++;
    }
    pthread_mutex_unlock(&pool->lock);
    return status;
}

bool pool_model_state(ModelPool *pool, size_t index, ModelState *state) {
    pthread_mutex_lock(&pool->lock);
    const ServedModel *model = pool->models;
    while (model && (!model->was_loaded || index-- > 0)) {
        model = model->next;
    }
    if (model) {
        *state = model->state;
    }
    pthread_mutex_unlock(&pool->lock);
    return model != NULL;
}

Budget *pool_request_budget(ModelPool *pool) {
    return pool->only ? pool->options.budget : &pool->requests;
}

const char *pool_only_model(const ModelPool *pool) {
    return pool->only ? pool->only->name : NULL;
}

static ModelPool *create(const PoolOptions *options, Error *error) {
    ModelPool *pool = budget_alloc(options->budget, sizeof *pool, error);
    if (pool) {
        pool->options = *options;
        budget_init(&pool->requests, 0);
        pthread_mutex_init(&pool->lock, NULL);
        pthread_cond_init(&pool->changed, NULL);
    }
    return pool;
}

// The model comes first, so that its plan is the one that `apus plan` shows.
static ModelPool *open_for_one(const PoolOptions *options, Error *error) {
    AssistantOptions first = options->assistant;
    first.budget = options->budget;
    first.limits_process = true;
    Assistant *assistant = assistant_open(&first, error);
    ServedModel *model = assistant ? served_model_create(first.budget, first.name,
                                                         assistant_folder(assistant), error)
                                   : NULL;
    ModelPool *pool = model ? create(options, error) : NULL;
    if (!pool) {
        budget_free(model);
        assistant_close(assistant);
        return NULL;
    }
    swiftlm_log_strategy(&options->swiftlm_log, assistant);
    served_model_adopt(model, assistant);
    pool->only = model;
    pool->models = model;
    pool->past.loads = 1;
    return pool;
}

static ModelPool *open_for_several(const PoolOptions *options, Error *error) {
    ModelPool *pool = budget_charge_program(options->budget, error) ? create(options, error) : NULL;
    if (!pool) {
        return NULL;
    }
    size_t left = budget_left(options->budget);
    size_t for_requests = size_min(size_max(left / 16, LEAST_FOR_REQUESTS), MOST_FOR_REQUESTS);
    if (left <= for_requests) {
        error_format(error, ERROR_MEMORY,
                     "a limit of %zu MiB leaves no room for a model; raise "
                     "--mem-limit",
                     options->budget->limit / MIB);
        pool_close(pool);
        return NULL;
    }
    budget_init(&pool->requests, for_requests);
    pool->room = left - for_requests;
    return pool;
}

ModelPool *pool_open(const PoolOptions *options, Error *error) {
    bool has_one = options->assistant.name != NULL;
    bool needs_keeper = !has_one || options->idle_seconds > 0;
    Thread keeper = {0};
    if (needs_keeper && !thread_prepare(&keeper, options->budget, error)) {
        return NULL;
    }
    ModelPool *pool = has_one ? open_for_one(options, error) : open_for_several(options, error);
    if (!pool) {
        thread_end(&keeper);
        return NULL;
    }
    pool->keeper = keeper;
    if (needs_keeper && !thread_start(&pool->keeper, pool_keep, pool, error)) {
        pool_close(pool);
        return NULL;
    }
    return pool;
}

void pool_shut_down(ModelPool *pool) {
    pthread_mutex_lock(&pool->lock);
    pool->is_stopping = true;
    pool_settle(pool, NULL, &shut_down);
    for (ServedModel *model = pool->models; model; model = model->next) {
        if (model->assistant) {
            assistant_shut_down(model->assistant);
        }
    }
    pthread_mutex_unlock(&pool->lock);
}

static void unload_all(ModelPool *pool) {
    pthread_mutex_lock(&pool->lock);
    for (ServedModel *model = pool->models; model; model = model->next) {
        if (model->assistant) {
            pool_unload(pool, model);
        }
    }
    pthread_mutex_unlock(&pool->lock);
}

bool pool_close(ModelPool *pool) {
    pool_shut_down(pool);
    pthread_mutex_lock(&pool->lock);
    bool is_loading = pool->is_loading;
    pthread_mutex_unlock(&pool->lock);
    if (!is_loading) {
        thread_end(&pool->keeper);
    }
    unload_all(pool);
    if (is_loading) {
        return false;
    }
    while (pool->models) {
        ServedModel *model = pool->models;
        pool->models = model->next;
        budget_free(model);
    }
    pthread_cond_destroy(&pool->changed);
    pthread_mutex_destroy(&pool->lock);
    budget_free(pool);
    return true;
}
