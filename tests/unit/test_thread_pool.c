#include <time.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/random.h"
#include "base/thread_pool.h"
#include "support/unit.h"

#define MOST_TASKS 200
#define MOST_THREADS 9

typedef struct {
    unsigned *runs;       // [tasks]
    atomic_bool *busy;    // [threads]
    atomic_uint *clashes; // Times that two tasks had one worker.
} Ledger;

static void count_run(const void *context, size_t task, size_t worker) {
    const Ledger *ledger = context;
    atomic_fetch_add(ledger->clashes, atomic_exchange(&ledger->busy[worker], true));
    ledger->runs[task]++;
    atomic_store(&ledger->busy[worker], false);
}

static void test_every_task_runs_once(void **state) {
    (void)state;
    Random random = {.seed = 1};
    Budget budget;
    budget_init(&budget, GIB);
    for (size_t threads = 1; threads <= MOST_THREADS; threads += 2) {
        Error error;
        ThreadPool *pool = thread_pool_create(&budget, threads, &error);
        assert_ok(pool, &error);
        for (size_t round = 0; round < 1000; round++) {
            unsigned runs[MOST_TASKS] = {0};
            atomic_bool busy[MOST_THREADS] = {0};
            atomic_uint clashes = 0;
            size_t count = random_below(&random, round % 2 ? 5 : MOST_TASKS);
            thread_pool_run(pool, count, count_run, &(Ledger){runs, busy, &clashes});
            for (size_t task = 0; task < MOST_TASKS; task++) {
                assert_int_equal(runs[task], task < count);
            }
            assert_int_equal(atomic_load(&clashes), 0);
            if (round % 200 == 199) {
                usleep(5000); // The workers go to sleep.
            }
        }
        thread_pool_free(pool);
    }
    assert_int_equal(atomic_load(&budget.used), 0);
}

static void test_stacks_come_from_the_budget(void **state) {
    (void)state;
    Budget budget;
    Error error;
    budget_init(&budget, MIB);
    assert_null(thread_pool_create(&budget, 64, &error));
    assert_int_equal(error.code, ERROR_MEMORY);
    assert_int_equal(atomic_load(&budget.used), 0);
}

static void do_nothing(const void *context, size_t task, size_t worker) {
    (void)context;
    (void)task;
    (void)worker;
}

static double processor_seconds_in(useconds_t pause) {
    clock_t start = clock();
    usleep(pause);
    return (double)(clock() - start) / CLOCKS_PER_SEC;
}

// On a busy machine a thread may get its turn to fall asleep late.
static void test_idle_threads_fall_asleep(void **state) {
    (void)state;
    Budget budget;
    Error error;
    budget_init(&budget, GIB);
    ThreadPool *pool = thread_pool_create(&budget, MOST_THREADS, &error);
    assert_ok(pool, &error);
    thread_pool_run(pool, MOST_TASKS, do_nothing, NULL);
    size_t tries = 50;
    while (tries > 0 && processor_seconds_in(100000) > 0.002) {
        tries--;
    }
    assert_true(tries > 0);
    thread_pool_free(pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_task_runs_once),
        cmocka_unit_test(test_stacks_come_from_the_budget),
        cmocka_unit_test(test_idle_threads_fall_asleep),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
