// A model's limits: its context, its steps and its memory.
#include <fenv.h>

#include "base/checked.h"
#include "engine/logit_hash.h"
#include "models/model.h"
#include "models/work.h"
#include "support/tiny_checkpoint.h"
#include "support/unit.h"

static TinyCheckpoint tiny;
static const int32_t ZEROS[TINY_CONTEXT + 1];

static Model *load(Budget *budget, size_t limit, ModelOptions options, Error *error) {
    budget_init(budget, limit);
    options.threads = 2;
    return model_load(budget, tiny.folder.text, &options, &(Log){0}, error);
}

// Whatever the limit, loading either refuses and leaks nothing, or offers a context that it can
// fill.
static void test_the_stated_context_fits_every_limit(void **state) {
    (void)state;
    size_t refused = 0;
    size_t shortened = 0;
    size_t whole = 0;
    for (size_t limit = 4 * KIB; limit < 3 * MIB; limit += 23 * KIB) {
        Budget budget;
        Error error;
        Model *model = load(&budget, limit, (ModelOptions){.prefill_size = 16}, &error);
        if (model) {
            size_t context = model_info(model)->context;
            Sequence *sequence = sequence_create(model, &error);
            while (sequence_length(sequence) < context) {
                assert_ok(
                    model_step(
                        model,
                        &(Span){.sequence = sequence, .tokens = ZEROS, .count = 16, .outputs = 1},
                        1, &error),
                    &error);
            }
            shortened += context < TINY_CONTEXT;
            whole += context == TINY_CONTEXT;
            sequence_free(sequence);
            model_free(model);
        } else {
            assert_int_equal(error.code, ERROR_MEMORY);
            refused++;
        }
        assert_int_equal(atomic_load(&budget.used), 0);
    }
    assert_true(refused > 0 && shortened > 0 && whole > 0);
}

static void test_a_context_that_cannot_fit_is_refused(void **state) {
    (void)state;
    Budget budget;
    Error error;
    assert_null(load(&budget, 16 * MIB, (ModelOptions){.context = 100000}, &error));
    assert_int_equal(error.code, ERROR_MEMORY);
    // A token takes 1 KiB, so 97.7 MiB, and the pages' bookkeeping adds 0.4.
    assert_non_null(strstr(error.message, "a context of 100000 tokens takes 99 MiB"));
}

static void test_a_bad_step_appends_nothing(void **state) {
    (void)state;
    Budget budget;
    Error error;
    Model *model = load(&budget, GIB, (ModelOptions){.prefill_size = 64, .context = 60}, &error);
    assert_ok(model, &error);
    Sequence *first = sequence_create(model, &error);
    Sequence *second = sequence_create(model, &error);
    const struct {
        Span span;
        ErrorCode code;
    } cases[] = {
        {{.sequence = second, .tokens = (int32_t[]){TINY_VOCABULARY}, .count = 1, .outputs = 1},
         ERROR_INVALID},
        {{.sequence = second, .tokens = (int32_t[]){-1}, .count = 1, .outputs = 1}, ERROR_INVALID},
        {{.sequence = second, .tokens = ZEROS, .count = 1, .outputs = 2}, ERROR_INVALID},
        {{.sequence = second, .tokens = ZEROS, .count = 2, .drafts = 1}, ERROR_INVALID},
        {{.sequence = second, .tokens = ZEROS, .count = 64, .outputs = 1}, ERROR_INVALID},
        {{.sequence = second, .tokens = ZEROS, .count = 40, .outputs = 40}, ERROR_INVALID},
        {{.sequence = second, .tokens = ZEROS, .count = 61, .outputs = 1}, ERROR_CONTEXT_FULL},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_null(model_step(
            model,
            (Span[]){{.sequence = first, .tokens = ZEROS, .count = 2, .outputs = 1}, cases[i].span},
            2, &error));
        assert_int_equal(error.code, cases[i].code);
        assert_int_equal(sequence_length(first) + sequence_length(second), 0);
    }
    sequence_free(first);
    sequence_free(second);
    model_free(model);
}

static uint64_t hash_in_rounding_mode(Model *model, int mode) {
    Error error;
    Sequence *sequence = sequence_create(model, &error);
    fesetround(mode);
    const float *logits = model_step(
        model,
        &(Span){.sequence = sequence, .tokens = (int32_t[]){5, 6, 7}, .count = 3, .outputs = 1}, 1,
        &error);
    int mode_after = fegetround();
    fesetround(FE_TONEAREST);
    assert_ok(logits, &error);
    assert_int_equal(mode_after, mode);
    sequence_free(sequence);
    return logit_hash_add(0, logits, TINY_VOCABULARY);
}

static void test_the_callers_float_mode_changes_nothing(void **state) {
    (void)state;
    Budget budget;
    Error error;
    Model *model = load(&budget, GIB, (ModelOptions){0}, &error);
    assert_ok(model, &error);
    uint64_t nearest = hash_in_rounding_mode(model, FE_TONEAREST);
    assert_int_equal(hash_in_rounding_mode(model, FE_UPWARD), nearest);
    model_free(model);
}

static void test_work_is_counted_from_the_shapes(void **state) {
    (void)state;
    Budget budget;
    Error error;
    Model *model = load(&budget, GIB, (ModelOptions){0}, &error);
    assert_ok(model, &error);
    Work work = {0};
    model_add_work(model, 9, 1, 1, &work);
    // Two layers of four 128 x 64 and three 64 x 64 matrices, the head, and 10 keys of 128 numbers.
    size_t weights = 2 * (4 * 128 + 3 * 64) + TINY_VOCABULARY;
    assert_int_equal(work.main.float_ops, 2 * (64 * weights + (size_t)2 * 2 * 10 * 128));
    assert_int_equal(work.main.integer_ops, 0);
    model_free(model);
}

static int set_up(void **state) {
    (void)state;
    tiny_checkpoint_create(&tiny);
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    tiny_checkpoint_remove(&tiny);
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_stated_context_fits_every_limit),
        cmocka_unit_test(test_a_context_that_cannot_fit_is_refused),
        cmocka_unit_test(test_a_bad_step_appends_nothing),
        cmocka_unit_test(test_the_callers_float_mode_changes_nothing),
        cmocka_unit_test(test_work_is_counted_from_the_shapes),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
