// Decides which model to load or unload next, and does it.
#include <math.h>

#include "base/system.h"
#include "server/pool_state.h"
#include "server/swiftlm_log.h"

static size_t unclaimed(const ModelPool *pool) {
    size_t left = pool->room;
    for (const ServedModel *model = pool->models; model; model = model->next) {
        left -= model->share.limit;
    }
    return left;
}

static void take_share_back(ModelPool *pool, ServedModel *model) {
    pool->past.peak_memory = pool_peak_memory(pool);
    budget_init(&model->share, 0);
    // The next plan would take the old peak for its own.
    Budget *process = pool->options.budget;
    atomic_store(&process->peak, atomic_load(&process->used));
}

void pool_unload(ModelPool *pool, ServedModel *model) {
    Assistant *assistant = model->assistant;
    served_model_add_totals(model, &pool->past);
    model->assistant = NULL;
    model->state.is_loaded = false;
    pthread_mutex_unlock(&pool->lock);
    assistant_close(assistant);
    system_trim_heap();
    pthread_mutex_lock(&pool->lock);
    take_share_back(pool, model);
}

static void unload(ModelPool *pool, ServedModel *model, const char *reason) {
    pool_unload(pool, model);
    pthread_mutex_unlock(&pool->lock);
    log_printf(&pool->options.assistant.log, LOG_INFO, "unloaded %s %s", model->name, reason);
    pthread_mutex_lock(&pool->lock);
}

static void refuse(ModelPool *pool, ServedModel *model, Error *error) {
    error_format_prefix(error, "cannot load %s", model->name);
    if (error->code == ERROR_DEVICE) {
        pool->past.failure = *error;
    }
    model->need = 0;
    pool_settle(pool, model, error);
}

static void find_need(ModelPool *pool, ServedModel *model) {
    Path folder = model->folder;
    size_t need;
    Error error;
    pthread_mutex_unlock(&pool->lock);
    bool ok = served_model_find_need(&folder, pool->options.assistant, pool->room, &need, &error);
    pthread_mutex_lock(&pool->lock);
    if (ok) {
        model->need = need;
    } else {
        refuse(pool, model, &error);
    }
}

// The requests that wait for it hold some of its budget, which must not shorten the context that
// clients were told of.
static Assistant *reopen_only(const ModelPool *pool, const Path *folder, Error *error) {
    const PoolOptions *options = &pool->options;
    AssistantOptions as_before = served_model_repeat(pool->only, options->assistant);
    Assistant *assistant = served_model_open(folder, as_before, options->budget, error);
    if (!assistant && error->code == ERROR_MEMORY) {
        assistant = served_model_open(folder, options->assistant, options->budget, error);
    }
    return assistant;
}

static Assistant *open_unlocked(ModelPool *pool, ServedModel *model, Error *error) {
    const PoolOptions *options = &pool->options;
    Path folder = model->folder;
    pool->is_loading = true;
    pthread_mutex_unlock(&pool->lock);
    log_printf(&options->assistant.log, LOG_INFO, "loading %s", model->name);
    Assistant *assistant =
        pool->only ? reopen_only(pool, &folder, error)
                   : served_model_open(&folder, options->assistant, &model->share, error);
    if (assistant) {
        swiftlm_log_strategy(&options->swiftlm_log, assistant);
    }
    pthread_mutex_lock(&pool->lock);
    pool->is_loading = false;
    return assistant;
}

static void load(ModelPool *pool, ServedModel *model) {
    if (!pool->only) {
        budget_init(&model->share, served_model_choose_share(model, unclaimed(pool)));
    }
    Error error;
    Assistant *assistant = open_unlocked(pool, model, &error);
    if (assistant) {
        served_model_adopt(model, assistant);
        pool->past.loads++;
        pool->past.failure.code = ERROR_NONE;
        pool_settle(pool, model, NULL);
        return;
    }
    take_share_back(pool, model);
    if (error.code == ERROR_MEMORY && model->need < pool->room) {
        model->need = pool->room; // The config misled. It gets one more try, alone.
    } else {
        refuse(pool, model, &error);
    }
}

// The least recently used of those that are idle, or else of all.
static ServedModel *choose_victim(const ModelPool *pool) {
    ServedModel *victim = NULL;
    for (ServedModel *model = pool->models; model; model = model->next) {
        if (model->assistant && (!victim || model->users == 0 || victim->users > 0)) {
            victim = model;
        }
    }
    return victim;
}

// A card serves one model at a time. A model is placed by the memory that is free there, and its
// bits follow its placement, so they would otherwise depend on what else is loaded.
static ServedModel *find_obstacle(const ModelPool *pool, const ServedModel *wanted) {
    for (ServedModel *model = pool->models; model; model = model->next) {
        if (model->assistant && served_model_holds_gpu(model)) {
            return model;
        }
    }
    return wanted->need > unclaimed(pool) ? choose_victim(pool) : NULL;
}

// Takes one step for the oldest lease that waits. False if there is none to take now.
static bool advance(ModelPool *pool) {
    ServedModel *wanted = pool->waiting ? pool->waiting->model : NULL;
    ServedModel *obstacle = wanted && !wanted->assistant ? find_obstacle(pool, wanted) : NULL;
    pool->leaving = obstacle;
    if (!wanted || (obstacle && obstacle->users > 0)) {
        return false;
    }
    if (obstacle) {
        unload(pool, obstacle, "to make room");
    } else if (wanted->assistant) {
        pool_settle(pool, wanted, NULL); // It was leaving, for a request that has gone.
    } else if (!pool->only && wanted->need == 0) {
        find_need(pool, wanted);
    } else {
        load(pool, wanted);
    }
    return true;
}

static void unload_idle_or_sleep(ModelPool *pool) {
    double soonest = INFINITY;
    for (ServedModel *model = pool->models; model; model = model->next) {
        if (pool->options.idle_seconds == 0 || !model->assistant || model->users > 0) {
            continue;
        }
        double expiry = model->idle_since + pool->options.idle_seconds;
        if (expiry <= system_seconds()) {
            unload(pool, model, "because it is idle");
            return;
        }
        soonest = fmin(soonest, expiry);
    }
    pool_sleep_until(pool, soonest);
}

void *pool_keep(void *argument) {
    ModelPool *pool = argument;
    pthread_mutex_lock(&pool->lock);
    while (!pool->is_stopping) {
        if (!advance(pool)) {
            unload_idle_or_sleep(pool);
        }
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}
