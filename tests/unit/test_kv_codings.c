// The same bits with compressed KV, also when sequences of several codings share steps.
#include "base/checked.h"
#include "support/same_bits.h"
#include "support/unit.h"

#define LENGTH 600 // Two segments of attention.

// Heads of 96, 22 and 32 numbers; beside a window, and beside a recurrent state.
static const struct {
    size_t variant;
    KvCoding codings[SUBJECT_SEQUENCES];
} CASES[] = {
    {0, {KV_K8V4, KV_PLAIN, KV_K4V4}},
    {2, {KV_K4V4, KV_K4V4, KV_K8V8}},
    {3, {KV_K8V8, KV_K8V4, KV_PLAIN}},
    {5, {KV_K4V4, KV_PLAIN, KV_K8V4}},
};

static Subject subject;

static void test_nothing_but_the_coding_changes_bits(void **state) {
    (void)state;
    Random random = {.seed = 5};
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        subject_create_coded(&subject, &VARIANTS[CASES[i].variant], CASES[i].codings,
                             (ModelOptions){.threads = 1}, LENGTH);
        subject_read_in_chunks(&subject, (ModelOptions){.prefill_size = 1, .threads = 2}, LENGTH);
        subject_read_in_chunks(&subject, (ModelOptions){.prefill_size = 257, .threads = 3}, LENGTH);
        subject_read_in_chunks(&subject, (ModelOptions){.isa = "portable", .threads = 1}, 100);
        subject_share_steps(&subject, (ModelOptions){.threads = 2}, &random);
        subject_check_drafts(&subject, (ModelOptions){.threads = 1}, 200, 1);
        subject_remove(&subject);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_nothing_but_the_coding_changes_bits)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
