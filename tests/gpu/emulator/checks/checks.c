// The emulator is worth only what it catches.
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/checked.h"
#include "gpu/emulator/checks/faults.h"
#include "gpu/emulator/grid.h"
#include "gpu/emulator/memory.h"
#include "gpu/emulator/overlap.h"
#include "gpu/emulator/sanitizer.h"
#include "support/unit.h"

#define WORDS ((size_t)4 * REVERSED_THREADS)

Kernel emulated_reverse;

// Gives the cause of a failure, "wrong" or "right".
static const char *reverse(Fault fault, bool backwards) {
    _Alignas(16) uint32_t in[WORDS + 1] = {0};
    _Alignas(16) uint32_t out[WORDS + 1] = {0};
    for (uint32_t i = 0; i < WORDS; i++) {
        in[i] = i / 4;
    }
    Grid grid = {{2, 1, 1}, REVERSED_THREADS, WORDS * sizeof *in};
    const char *failure =
        grid_run(emulated_reverse, &(ReverseTask){in, out, fault, false}, grid, backwards);
    for (size_t i = 0; !failure && i < WORDS; i++) {
        failure = out[i] == in[WORDS - 1 - i] ? NULL : "wrong";
    }
    return failure ? failure : "right";
}

static void faults_of_kernels_show(void **state) {
    (void)state;
    static const char *const outcomes[] = {
        [FAULT_NONE] = "right",
        [FAULT_NO_AWAIT_INPUTS] = "a block never called await_inputs()",
        [FAULT_COPY_NOT_AWAITED] = "wrong",
        [FAULT_NO_BARRIER] = "wrong",
        [FAULT_DEADLOCK] = "its threads wait for each other for ever",
        [FAULT_MISALIGNED_COPY] = "an asynchronous copy is misaligned",
#ifndef ADDRESSES_ARE_CHECKED // Otherwise it ends the process.
        [FAULT_SHARED_OVERRUN] = "it wrote past its shared memory",
#endif
    };
    for (size_t i = 0; i < 2 * COUNT_OF(outcomes); i++) {
        if (outcomes[i / 2]) {
            assert_string_equal(reverse((Fault)(i / 2), i % 2), outcomes[i / 2]);
            assert_string_equal(reverse(FAULT_NONE, i % 2), "right");
        }
    }
}

// The first of three kernels writes what the last reads.
static const char *run_chain(bool middle_releases_early, Fault last_fault) {
    uint32_t *memory = memory_alloc(4 * WORDS * sizeof *memory);
    memory_set_open(true);
    ReverseTask tasks[] = {{memory, memory + WORDS, FAULT_NONE, true},
                           {memory, memory + 2 * WORDS, FAULT_NONE, middle_releases_early},
                           {memory + WORDS, memory + 3 * WORDS, last_fault, true}};
    Grid grid = {{1, 1, 1}, REVERSED_THREADS, WORDS * sizeof *memory};
    const char *failure = NULL;
    for (size_t i = 0; i < COUNT_OF(tasks) && !failure; i++) {
        overlap_start_kernel(i > 0);
        failure = grid_run(emulated_reverse, &tasks[i], grid, false);
    }
    memory_set_open(false);
    memory_free(memory);
    return failure ? failure : "right";
}

static void races_between_kernels_show(void **state) {
    (void)state;
#ifndef ACCESSES_ARE_REPORTED
    skip();
#endif
    assert_string_equal(run_chain(true, FAULT_NONE), "right");
    assert_string_equal(run_chain(false, FAULT_EARLY_READ), "right");
    assert_non_null(strstr(run_chain(true, FAULT_EARLY_READ), "a kernel that may still run"));
    assert_string_equal(run_chain(false, FAULT_EARLY_WRITE), "it wrote before await_inputs()");
}

static Driver *open_driver(Budget *budget) {
    Card card;
    Error error;
    budget_init(budget, MIB);
    assert_ok(driver_describe(0, &card, &error), &error);
    Driver *driver = driver_open(budget, &card, false, &error);
    assert_ok(driver, &error);
    return driver;
}

static void pinned_memory_is_read_and_written_late(void **state) {
    (void)state;
    Budget budget;
    Error error;
    Driver *driver = open_driver(&budget);
    void *device = driver_alloc(driver, MIB, &error);
    int pinned[2] = {1, 0};
    assert_non_null(driver_pin(driver, pinned, sizeof pinned));
    driver_copy(driver, STREAM_UPLOAD, device, &pinned[0], sizeof(int));
    driver_set_mark(driver, STREAM_UPLOAD, 0);
    driver_follow_mark(driver, STREAM_COMPUTE, 0);
    driver_copy(driver, STREAM_COMPUTE, &pinned[1], device, sizeof(int));
    pinned[0] = 2;
    assert_int_equal(pinned[1], 0);
    assert_ok(driver_finish(driver, &error), &error);
    assert_int_equal(pinned[1], 2);
    driver_unpin(driver, pinned);
    driver_free(driver, device);
    driver_close(driver);
}

static bool ends_the_process(void (*mistake)(void)) {
    pid_t child = fork();
    if (child == 0) {
        close(STDERR_FILENO);
        signal(SIGSEGV, SIG_DFL);
        mistake();
        _exit(0);
    }
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    return status != 0;
}

static void store_misaligned(void) {
    reverse(FAULT_MISALIGNED_VECTOR, false);
}

static void follow_device_pointer(void) {
    Budget budget;
    Error error;
    Driver *driver = open_driver(&budget);
    volatile int *device = driver_alloc(driver, MIB, &error);
    driver_zero(driver, (void *)device, MIB);
    if (driver_finish(driver, &error)) {
        *device = 1;
    }
}

static void bad_accesses_end_the_process(void **state) {
    (void)state;
    assert_true(ends_the_process(store_misaligned));
    assert_true(ends_the_process(follow_device_pointer));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(faults_of_kernels_show),
        cmocka_unit_test(races_between_kernels_show),
        cmocka_unit_test(pinned_memory_is_read_and_written_late),
        cmocka_unit_test(bad_accesses_end_the_process),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
