// The same bits on the CPU.
#include "backend/cpu/kernels.h"
#include "base/checked.h"
#include "support/same_bits.h"
#include "support/unit.h"

#define LENGTH SUBJECT_MOST_TOKENS

static Subject subjects[VARIANT_COUNT];

static void read_in_chunks(ModelOptions options, size_t length) {
    for (size_t i = 0; i < COUNT_OF(subjects); i++) {
        subject_read_in_chunks(&subjects[i], options, length);
    }
}

static void test_prefill_sizes(void **state) {
    (void)state;
    const size_t sizes[] = {1, 7, 512, LENGTH};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        read_in_chunks((ModelOptions){.prefill_size = sizes[i], .threads = 1}, LENGTH);
    }
}

// With one row and several threads, attention's segments go to different threads.
static void test_thread_counts(void **state) {
    (void)state;
    read_in_chunks((ModelOptions){.prefill_size = 1, .threads = 2}, LENGTH);
    read_in_chunks((ModelOptions){.prefill_size = 512, .threads = 3}, LENGTH);
    read_in_chunks((ModelOptions){.prefill_size = 29, .threads = 7}, LENGTH);
}

static void test_instruction_sets(void **state) {
    (void)state;
    const char *names[] = {"portable", "avx2", "avx512", "avx512-vnni", "neon-dot", "neon-i8mm"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        Error error;
        if (kernels_select(names[i], &error)) {
            read_in_chunks((ModelOptions){.isa = names[i], .prefill_size = 30},
                           i == 0 ? 540 : LENGTH);
            read_in_chunks((ModelOptions){.isa = names[i], .prefill_size = 1}, 70);
        }
    }
}

static void test_shared_steps_forks_and_rollbacks(void **state) {
    (void)state;
    Random random = {.seed = 3};
    for (size_t i = 0; i < COUNT_OF(subjects); i++) {
        subject_share_steps(&subjects[i], (ModelOptions){.threads = 2}, &random);
        assert_int_equal(atomic_load(&subjects[i].budget.used), 0);
    }
}

static void test_rejected_drafts_leave_no_trace(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT_OF(subjects); i++) {
        subject_check_drafts(&subjects[i], (ModelOptions){.threads = 1}, 700, 1);
        subject_check_drafts(&subjects[i], (ModelOptions){.threads = 2, .stream_experts = true},
                             140, 2);
    }
}

static int set_up(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT_OF(subjects); i++) {
        subject_create(&subjects[i], &VARIANTS[i], (ModelOptions){.threads = 1}, LENGTH);
    }
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT_OF(subjects); i++) {
        subject_remove(&subjects[i]);
    }
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_prefill_sizes),
        cmocka_unit_test(test_thread_counts),
        cmocka_unit_test(test_instruction_sets),
        cmocka_unit_test(test_shared_steps_forks_and_rollbacks),
        cmocka_unit_test(test_rejected_drafts_leave_no_trace),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
