// The engine's thread, and the inbox through which jobs and calls for memory reach it.
#include "engine/engine.h"

#include "base/checked.h"
#include "base/file.h"
#include "base/system.h"
#include "engine/cache/disk_folder.h"
#include "engine/scheduler.h"
#include "engine/thread.h"

// How long a shutdown waits for the disk cache's writes.
#define FLUSH_SECONDS 10.0

struct Engine {
    Budget *budget;
    Model *model;
    Path cache_folder;
    Admission admission;
    StateStore store;
    Scheduler *scheduler;
    Thread thread;
    Doorbell bell;

    pthread_mutex_t lock; // Guards what follows. It is never held during a step.
    Job *inbox;
    Job **inbox_end;
    Error ending; // Once it has a code, every job fails with it.
    // Other threads that lack memory add it up here, and wait for a round of evictions.
    size_t wanted;
    uint64_t rounds;
    uint64_t fruitful_rounds;
    pthread_cond_t round_ended;
};

// The first reason stays.
static void end_with(Engine *engine, const Error *reason) {
    pthread_mutex_lock(&engine->lock);
    if (engine->ending.code == ERROR_NONE) {
        engine->ending = *reason;
    }
    pthread_cond_broadcast(&engine->round_ended);
    pthread_mutex_unlock(&engine->lock);
    doorbell_ring(&engine->bell);
}

static bool reclaim(void *context, size_t size) {
    Engine *engine = context;
    if (admission_settled_left(&engine->admission) >= size) {
        return true;
    }
    if (size > admission_room(&engine->admission) || engine_stats(engine).cache_entries == 0) {
        return false;
    }
    pthread_mutex_lock(&engine->lock);
    engine->wanted = size_add(engine->wanted, size);
    uint64_t round = engine->rounds;
    uint64_t fruitful = engine->fruitful_rounds;
    doorbell_ring(&engine->bell);
    while (engine->rounds == round && engine->ending.code == ERROR_NONE) {
        pthread_cond_wait(&engine->round_ended, &engine->lock);
    }
    bool has_freed = engine->fruitful_rounds != fruitful;
    pthread_mutex_unlock(&engine->lock);
    return has_freed || admission_settled_left(&engine->admission) >= size;
}

static void evict_for_others(Engine *engine) {
    uint64_t before = engine->store.evictions;
    state_store_free_up(&engine->store, engine->wanted);
    engine->wanted = 0;
    engine->rounds++;
    engine->fruitful_rounds += engine->store.evictions != before;
    pthread_cond_broadcast(&engine->round_ended);
}

// False once the engine is ending.
static bool receive(Engine *engine) {
    pthread_mutex_lock(&engine->lock);
    while (engine->inbox) {
        Job *job = engine->inbox;
        engine->inbox = job->newer;
        scheduler_add(engine->scheduler, job);
    }
    engine->inbox_end = &engine->inbox;
    if (engine->wanted > 0) {
        evict_for_others(engine);
    }
    bool running = engine->ending.code == ERROR_NONE;
    pthread_mutex_unlock(&engine->lock);
    return running;
}

static void flush_disk_cache(Engine *engine) {
    DiskCache *disk = engine->store.disk;
    double deadline = system_seconds() + FLUSH_SECONDS;
    Error failure;
    while (disk && system_seconds() < deadline && disk_cache_serve(disk, &failure) &&
           disk_cache_activity(disk) != DISK_IDLE) {
        doorbell_wait(&engine->bell, deadline);
    }
}

static void *run(void *argument) {
    Engine *engine = argument;
    budget_exempt_thread(); // It evicts where that is safe, and must not wait for itself.
    while (receive(engine)) {
        Error failure;
        double wake_time;
        if (scheduler_step(engine->scheduler, &wake_time, &failure)) {
            doorbell_wait(&engine->bell, wake_time);
        } else {
            end_with(engine, &failure);
        }
    }
    scheduler_fail_all(engine->scheduler, &engine->ending);
    flush_disk_cache(engine);
    return NULL;
}

bool engine_check_cache_folder(const char *folder, Error *error) {
    return disk_folder_check(folder, error);
}

Engine *engine_create(Budget *budget, Model *model, const EngineOptions *options, Error *error) {
    Engine *engine = budget_alloc(budget, sizeof *engine, error);
    if (!engine) {
        return NULL;
    }
    engine->budget = budget;
    engine->model = model;
    engine->inbox_end = &engine->inbox;
    pthread_mutex_init(&engine->lock, NULL);
    pthread_cond_init(&engine->round_ended, NULL);
    doorbell_init(&engine->bell);
    admission_init(&engine->admission, budget, model, options);
    const char *folder = options->cache_folder;
    if ((!folder || path_format(&engine->cache_folder, error, "%s", folder)) &&
        state_store_init(&engine->store, budget, model, options, &engine->bell, error) &&
        thread_prepare(&engine->thread, budget, error)) {
        engine->scheduler = scheduler_create(&engine->store, &engine->admission, options, error);
    }
    if (!engine->scheduler) {
        engine_free(engine);
        return NULL;
    }
    return engine;
}

bool engine_start(Engine *engine, const Log *log, Error *error) {
    DiskCache *disk = engine->store.disk;
    if (disk && !disk_cache_open(disk, engine->cache_folder.text, log, error)) {
        return error_prefix(error, "the disk cache");
    }
    if (!thread_start(&engine->thread, run, engine, error)) {
        return false;
    }
    budget_set_reclaimer(engine->budget, (Reclaimer){reclaim, engine});
    return true;
}

void engine_shut_down(Engine *engine) {
    end_with(engine, &(Error){ERROR_CANCELLED, "the engine is shutting down"});
}

void engine_free(Engine *engine) {
    if (!engine) {
        return;
    }
    engine_shut_down(engine);
    if (engine->thread.has_started) {
        budget_set_reclaimer(engine->budget, (Reclaimer){0});
    }
    thread_end(&engine->thread);
    scheduler_free(engine->scheduler);
    state_store_free(&engine->store);
    admission_free(&engine->admission);
    doorbell_free(&engine->bell);
    pthread_cond_destroy(&engine->round_ended);
    pthread_mutex_destroy(&engine->lock);
    budget_free(engine);
}

EngineStats engine_stats(Engine *engine) {
    return admission_stats(&engine->admission);
}

bool engine_check(Engine *engine, Error *error) {
    pthread_mutex_lock(&engine->lock);
    bool has_failed = engine->ending.code == ERROR_DEVICE;
    if (has_failed) {
        *error = engine->ending;
    }
    pthread_mutex_unlock(&engine->lock);
    return !has_failed;
}

Job *engine_submit(Engine *engine, const JobRequest *request, Error *error) {
    Job *job = job_create(engine->budget, model_info(engine->model), request, error);
    if (!job) {
        return NULL;
    }
    pthread_mutex_lock(&engine->lock);
    bool is_running = engine->ending.code == ERROR_NONE;
    if (!is_running) {
        *error = engine->ending;
    }
    bool accepted = is_running && admission_accept(&engine->admission, job, error);
    if (accepted) {
        job_retain(job);
        *engine->inbox_end = job;
        engine->inbox_end = &job->newer;
    }
    pthread_mutex_unlock(&engine->lock);
    if (!accepted) {
        job_free(job);
        return NULL;
    }
    doorbell_ring(&engine->bell);
    return job;
}
