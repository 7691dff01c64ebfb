#include "base/thread_pool.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>

#include "base/checked.h"
#include "base/processor.h"
#include "base/system.h"

#define STACK_SIZE (256 * KIB)
// Longer than the gaps in decoding, a GPU's layers among them, so that no token pays for a wake-up.
#define SPIN_SECONDS 8e-3
#define SPINS_BETWEEN_YIELDS 256

typedef struct {
    _Alignas(BUDGET_ALIGNMENT) atomic_size_t next; // Of this worker's tasks; others take them too.
    size_t end;
    // A count that all shared would pass through every core at the start and the end of each run.
    _Alignas(BUDGET_ALIGNMENT) atomic_bool joined;
    ThreadPool *pool;
    pthread_t thread;
} Worker;

// A run waits only for the workers that joined it, so one that the system has put aside, or that is
// still waking up, delays nothing.
struct ThreadPool {
    Budget *budget;
    size_t size;
    size_t started; // Workers from 1 up to this one have threads.
    TaskFunction *function;
    const void *context;
    atomic_uint epoch; // Odd while a run may be joined.
    atomic_uint sleeping;
    atomic_bool resting;
    atomic_bool stopping;
    Worker workers[];
};

static void relax(size_t spins) {
    if (spins % SPINS_BETWEEN_YIELDS == 0) {
        sched_yield();
    } else {
        processor_pause();
    }
}

static void run_tasks(ThreadPool *pool, size_t worker) {
    for (size_t i = 0; i < pool->size; i++) {
        Worker *owner = &pool->workers[(worker + i) % pool->size];
        while (atomic_load_explicit(&owner->next, memory_order_relaxed) < owner->end) {
            size_t task = atomic_fetch_add_explicit(&owner->next, 1, memory_order_relaxed);
            if (task < owner->end) {
                pool->function(pool->context, task, worker);
            }
        }
    }
}

static unsigned await_change(ThreadPool *pool, unsigned seen) {
    double deadline = system_seconds() + SPIN_SECONDS;
    for (size_t spins = 1;; spins++) {
        unsigned epoch = atomic_load(&pool->epoch);
        if (epoch != seen) {
            return epoch;
        }
        relax(spins);
        if (spins % SPINS_BETWEEN_YIELDS == 0 &&
            (atomic_load(&pool->resting) || system_seconds() > deadline)) {
            atomic_fetch_add(&pool->sleeping, 1);
            system_wait(&pool->epoch, seen);
            atomic_fetch_sub(&pool->sleeping, 1);
        }
    }
}

static void *work(void *argument) {
    Worker *worker = argument;
    ThreadPool *pool = worker->pool;
    processor_swap_float_mode(FLOAT_MODE_KERNELS);
    unsigned epoch = 0;
    while (!atomic_load(&pool->stopping)) {
        epoch = await_change(pool, epoch);
        if (epoch % 2 == 1) {
            atomic_store(&worker->joined, true);
            if (atomic_load(&pool->epoch) == epoch) {
                run_tasks(pool, (size_t)(worker - pool->workers));
            }
            atomic_store_explicit(&worker->joined, false, memory_order_release);
        }
    }
    return NULL;
}

static void share_tasks(ThreadPool *pool, size_t count) {
    for (size_t i = 0; i < pool->size; i++) {
        atomic_store_explicit(&pool->workers[i].next, count * i / pool->size, memory_order_relaxed);
        pool->workers[i].end = count * (i + 1) / pool->size;
    }
    atomic_store_explicit(&pool->resting, false, memory_order_relaxed);
    atomic_fetch_add(&pool->epoch, 1);
    if (atomic_load(&pool->sleeping) > 0) {
        system_wake_all(&pool->epoch);
    }
    run_tasks(pool, 0);
    atomic_fetch_add(&pool->epoch, 1);
    for (size_t i = 1; i < pool->size; i++) {
        for (size_t spins = 1; atomic_load(&pool->workers[i].joined); spins++) {
            relax(spins);
        }
    }
}

void thread_pool_run(ThreadPool *pool, size_t count, TaskFunction *function, const void *context) {
    FloatMode callers_mode = processor_swap_float_mode(FLOAT_MODE_KERNELS);
    if (count == 1) {
        function(context, 0, 0);
    } else if (count > 1) {
        pool->function = function;
        pool->context = context;
        share_tasks(pool, count);
    }
    processor_swap_float_mode(callers_mode);
}

void thread_pool_rest(ThreadPool *pool) {
    atomic_store(&pool->resting, true);
}

static bool start_worker(ThreadPool *pool, Error *error) {
    if (!budget_charge(pool->budget, STACK_SIZE, error)) {
        return false;
    }
    Worker *worker = &pool->workers[pool->started + 1];
    worker->pool = pool;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    int failure = pthread_create(&worker->thread, &attributes, work, worker);
    pthread_attr_destroy(&attributes);
    if (failure) {
        budget_refund(pool->budget, STACK_SIZE);
        errno = failure;
        return error_from_errno(error, "cannot start %zu threads", pool->size);
    }
    pool->started++;
    return true;
}

ThreadPool *thread_pool_create(Budget *budget, size_t threads, Error *error) {
    if (threads < 1 || threads > THREAD_POOL_MAX_THREADS) {
        error_format(error, ERROR_INVALID, "threads must be from 1 to %d, not %zu",
                     THREAD_POOL_MAX_THREADS, threads);
        return NULL;
    }
    ThreadPool *pool = budget_alloc(budget, sizeof *pool + threads * sizeof(Worker), error);
    if (!pool) {
        return NULL;
    }
    pool->budget = budget;
    pool->size = threads;
    while (pool->started + 1 < threads) {
        if (!start_worker(pool, error)) {
            thread_pool_free(pool);
            return NULL;
        }
    }
    return pool;
}

void thread_pool_free(ThreadPool *pool) {
    if (!pool) {
        return;
    }
    atomic_store(&pool->stopping, true);
    atomic_fetch_add(&pool->epoch, 2);
    system_wake_all(&pool->epoch);
    for (size_t i = 1; i <= pool->started; i++) {
        pthread_join(pool->workers[i].thread, NULL);
    }
    budget_refund(pool->budget, pool->started * STACK_SIZE);
    budget_free(pool);
}

size_t thread_pool_size(const ThreadPool *pool) {
    return pool->size;
}
