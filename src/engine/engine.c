// The engine's thread, and the inbox through which jobs reach it.
#include "engine/engine.h"

#include <errno.h>

#include "base/checked.h"
#include "engine/scheduler.h"

#define STACK_SIZE MIB

struct Engine {
    Budget *budget;
    const ModelInfo *info;
    Scheduler *scheduler;
    pthread_t thread;

    pthread_mutex_t lock; // Guards what follows. It is never held during a step.
    pthread_cond_t changed;
    Job *inbox;
    Job **inbox_end;
    Error ending; // Once it has a code, every job fails with it.
};

// The first reason stays.
static void end_with(Engine *engine, const Error *reason) {
    pthread_mutex_lock(&engine->lock);
    if (engine->ending.code == ERROR_NONE) {
        engine->ending = *reason;
    }
    pthread_cond_signal(&engine->changed);
    pthread_mutex_unlock(&engine->lock);
}

// Sleeps while there is nothing to do. False once the engine is ending.
static bool receive_jobs(Engine *engine) {
    pthread_mutex_lock(&engine->lock);
    while (!engine->inbox && engine->ending.code == ERROR_NONE &&
           scheduler_is_idle(engine->scheduler)) {
        pthread_cond_wait(&engine->changed, &engine->lock);
    }
    while (engine->inbox) {
        Job *job = engine->inbox;
        engine->inbox = job->newer;
        scheduler_add(engine->scheduler, job);
    }
    engine->inbox_end = &engine->inbox;
    bool running = engine->ending.code == ERROR_NONE;
    pthread_mutex_unlock(&engine->lock);
    return running;
}

static void *run(void *argument) {
    Engine *engine = argument;
    while (receive_jobs(engine)) {
        Error failure;
        if (!scheduler_step(engine->scheduler, &failure)) {
            end_with(engine, &failure);
        }
    }
    scheduler_fail_all(engine->scheduler, &engine->ending);
    return NULL;
}

static bool start_thread(Engine *engine, Error *error) {
    if (!budget_charge(engine->budget, STACK_SIZE, error)) {
        return false;
    }
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    int failure = pthread_create(&engine->thread, &attributes, run, engine);
    pthread_attr_destroy(&attributes);
    if (failure) {
        budget_refund(engine->budget, STACK_SIZE);
        errno = failure;
        return error_from_errno(error, "cannot start the engine's thread");
    }
    return true;
}

static void free_stopped(Engine *engine) {
    scheduler_free(engine->scheduler);
    pthread_cond_destroy(&engine->changed);
    pthread_mutex_destroy(&engine->lock);
    budget_free(engine);
}

Engine *engine_create(Budget *budget, Model *model, const EngineOptions *options, Error *error) {
    Engine *engine = budget_alloc(budget, sizeof *engine, error);
    if (!engine) {
        return NULL;
    }
    engine->budget = budget;
    engine->info = model_info(model);
    engine->inbox_end = &engine->inbox;
    pthread_mutex_init(&engine->lock, NULL);
    pthread_cond_init(&engine->changed, NULL);
    engine->scheduler = scheduler_create(budget, model, options, error);
    if (!engine->scheduler || !start_thread(engine, error)) {
        free_stopped(engine);
        return NULL;
    }
    return engine;
}

void engine_shut_down(Engine *engine) {
    end_with(engine, &(Error){ERROR_CANCELLED, "the engine is shutting down"});
}

EngineStats engine_stats(Engine *engine) {
    return scheduler_stats(engine->scheduler);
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

void engine_free(Engine *engine) {
    if (engine) {
        engine_shut_down(engine);
        pthread_join(engine->thread, NULL);
        budget_refund(engine->budget, STACK_SIZE);
        free_stopped(engine);
    }
}

Job *engine_submit(Engine *engine, const JobRequest *request, Error *error) {
    Job *job = job_create(engine->budget, engine->info, request, error);
    if (!job) {
        return NULL;
    }
    pthread_mutex_lock(&engine->lock);
    bool is_running = engine->ending.code == ERROR_NONE;
    if (!is_running) {
        *error = engine->ending;
    }
    bool accepted = is_running && scheduler_take_place(engine->scheduler, error);
    if (accepted) {
        job_retain(job);
        *engine->inbox_end = job;
        engine->inbox_end = &job->newer;
        pthread_cond_signal(&engine->changed);
    }
    pthread_mutex_unlock(&engine->lock);
    if (!accepted) {
        job_free(job);
        return NULL;
    }
    return job;
}
