// Runs numbered tasks on a fixed set of threads, the caller's among them.
#pragma once

#include "base/budget.h"

#define THREAD_POOL_MAX_THREADS 1024

typedef struct ThreadPool ThreadPool;

// `worker` is below the pool's size, and no two running tasks share it.
typedef void TaskFunction(const void *context, size_t task, size_t worker);

ThreadPool *thread_pool_create(Budget *budget, size_t threads, Error *error);
void thread_pool_free(ThreadPool *pool);
size_t thread_pool_size(const ThreadPool *pool);
// Until the next run, its threads sleep instead of spinning.
void thread_pool_rest(ThreadPool *pool);

// Returns when every task has run. Each thread starts on its own run of consecutive tasks, so that
// it reads memory in order, and then helps the others. Tasks round to nearest and flush denormals,
// whatever the caller's floating-point mode is.
void thread_pool_run(ThreadPool *pool, size_t count, TaskFunction *function, const void *context);
