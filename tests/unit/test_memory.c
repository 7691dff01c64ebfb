// The budget, and the arena and buffer that draw on it.
#include <pthread.h>
#include <stdio.h>

#include "base/arena.h"
#include "base/buffer.h"
#include "base/checked.h"
#include "base/random.h"
#include "support/unit.h"

static bool is_filled(const char *bytes, size_t size, char value) {
    return size == 0 || (bytes[0] == value && memcmp(bytes, bytes + 1, size - 1) == 0);
}

static void sizes_saturate(void **state) {
    (void)state;
    assert_int_equal(size_add(SIZE_MAX - 1, 2), SIZE_MAX);
    assert_int_equal(size_mul((size_t)1 << 32, (size_t)1 << 32), SIZE_MAX);
    assert_int_equal(size_round_up(SIZE_MAX - 3, 64), SIZE_MAX);
    assert_int_equal(size_round_up(65, 64), 128);
    assert_int_equal(size_div_up(SIZE_MAX, 2), (size_t)1 << 63);
}

static void blocks_are_zeroed_aligned_and_counted(void **state) {
    (void)state;
    const size_t sizes[] = {0, 1, 64, 128 * KIB - 1, 128 * KIB, 2 * MIB - 64, 3 * MIB + 1};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        Budget budget;
        Error error;
        budget_init(&budget, budget_cost(sizes[i]) - 1);
        assert_null(budget_alloc(&budget, sizes[i], &error));
        assert_int_equal(error.code, ERROR_MEMORY);

        budget_init(&budget, budget_cost(sizes[i]));
        char *block = budget_alloc(&budget, sizes[i], &error);
        assert_ok(block, &error);
        assert_int_equal((uintptr_t)block % BUDGET_ALIGNMENT, 0);
        assert_true(is_filled(block, sizes[i], 0));
        assert_int_equal(budget_left(&budget), 0);
        memset(block, 1, sizes[i]);
        budget_free(block);
        assert_int_equal(budget.used, 0);
        assert_int_equal(budget.peak, budget.limit);
    }
}

static void impossible_sizes_are_refused_without_a_limit(void **state) {
    (void)state;
    Budget budget;
    Error error;
    budget_init(&budget, SIZE_MAX);
    Arena arena = {.budget = &budget};
    const size_t sizes[] = {SIZE_MAX, SIZE_MAX - 7, SIZE_MAX - MIB, SIZE_MAX / 2};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        Buffer buffer = {.budget = &budget};
        assert_null(budget_alloc(&budget, sizes[i], &error));
        assert_null(arena_alloc(&arena, sizes[i], &error));
        assert_null(buffer_extend(&buffer, sizes[i]));
        assert_int_equal(budget.used, 0);
    }
}

static void resizing_keeps_the_contents(void **state) {
    (void)state;
    Budget budget;
    Error error;
    budget_init(&budget, MIB);
    char *block = budget_resize(&budget, NULL, 100, &error);
    assert_ok(block, &error);
    memset(block, 7, 100);
    assert_null(budget_resize(&budget, block, MIB, &error));
    block = budget_resize(&budget, block, 200 * KIB, &error);
    assert_ok(block, &error);
    assert_true(is_filled(block, 100, 7) && is_filled(block + 100, 200 * KIB - 100, 0));
    block = budget_resize(&budget, block, 10, &error);
    assert_ok(block, &error);
    assert_true(is_filled(block, 10, 7));
    budget_free(block);
    assert_int_equal(budget.used, 0);
}

static void *charge_and_refund(void *budget) {
    for (int i = 0; i < 100000; i++) {
        Error error;
        if (budget_charge(budget, 10, &error)) {
            budget_refund(budget, 10);
        }
    }
    return NULL;
}

static void threads_never_pass_the_limit(void **state) {
    (void)state;
    Budget budget;
    budget_init(&budget, 19);
    pthread_t threads[3];
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        assert_int_equal(pthread_create(&threads[i], NULL, charge_and_refund, &budget), 0);
    }
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        pthread_join(threads[i], NULL);
    }
    assert_int_equal(budget.used, 0);
    assert_int_equal(budget.peak, 10);
}

static void refund_a_byte(void *budget) {
    budget_refund(budget, budget_left(budget) < 3);
}

static void only_a_patient_thread_sheds_and_only_until_it_fails(void **state) {
    (void)state;
    Budget budget;
    Error error;
    budget_init(&budget, 10);
    budget_set_shedder(&budget, (Shedder){refund_a_byte, &budget});
    assert_ok(budget_charge(&budget, 10, &error), &error);
    assert_false(budget_charge(&budget, 1, &error));
    budget_set_thread_patience(60);
    assert_ok(budget_charge(&budget, 3, &error), &error);
    budget_set_thread_patience(0.001);
    assert_false(budget_charge(&budget, 4, &error));
    assert_ok(budget_charge(&budget, budget_left(&budget), &error), &error);
    assert_false(budget_charge(&budget, 1, &error));
}

static void arena_pieces_never_overlap(void **state) {
    (void)state;
    Budget budget;
    Error error;
    budget_init(&budget, GIB);
    Arena arena = {.budget = &budget};
    Random random = {.seed = 1};
    Slice pieces[300];
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < COUNT_OF(pieces); i++) {
            size_t size = random_below(&random, (uint64_t)1 << random_below(&random, 22));
            char *bytes = arena_alloc(&arena, size, &error);
            assert_ok(bytes, &error);
            assert_int_equal((uintptr_t)bytes % _Alignof(max_align_t), 0);
            assert_true(is_filled(bytes, size, 0));
            pieces[i] = (Slice){memset(bytes, (int)(i % 127 + 1), size), size};
        }
        for (size_t i = 0; i < COUNT_OF(pieces); i++) {
            assert_true(is_filled(pieces[i].bytes, pieces[i].length, (char)(i % 127 + 1)));
        }
        assert_string_equal(arena_printf(&arena, &error, "%s-%d", "a", 12), "a-12");
        assert_memory_equal(arena_copy(&arena, "a\0bc", 3, &error), "a\0b", 4);
        arena_free(&arena);
        assert_int_equal(budget.used, 0);
    }
}

static void buffer_behaves_as_an_array(void **state) {
    (void)state;
    Budget budget;
    budget_init(&budget, 16 * MIB);
    Buffer buffer = {.budget = &budget};
    Random random = {.seed = 2};
    static char expected[MIB];
    size_t length = 0;
    for (int step = 0; step < 3000; step++) {
        size_t count = random_below(&random, 300);
        size_t removed = size_min(count, length);
        uint64_t action = random_below(&random, 5);
        if (action == 0) {
            buffer_truncate(&buffer, length - removed);
            length -= removed;
        } else if (action == 1) {
            buffer_consume(&buffer, removed);
            length -= removed;
            memmove(expected, expected + removed, length);
        } else {
            buffer_printf(&buffer, "%*d", (int)count, step);
            length += (size_t)snprintf(expected + length, 400, "%*d", (int)count, step);
        }
        assert_true(slice_equal(buffer_slice(&buffer), (Slice){expected, length}));
        assert_int_equal(buffer_slice(&buffer).bytes[length], '\0');
    }
    buffer_free(&buffer);
    assert_int_equal(budget.used, 0);
}

static void buffer_remembers_a_failure(void **state) {
    (void)state;
    Budget budget;
    Error error;
    budget_init(&budget, KIB);
    Buffer buffer = {.budget = &budget};
    buffer_append_text(&buffer, "kept");
    assert_null(buffer_extend(&buffer, KIB));
    buffer_append_byte(&buffer, 'x');
    assert_string_equal(buffer.bytes, "kept");
    assert_false(buffer_check(&buffer, &error));
    assert_int_equal(error.code, ERROR_MEMORY);
    buffer_free(&buffer);
    assert_true(buffer_check(&buffer, &error));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_saturate),
        cmocka_unit_test(blocks_are_zeroed_aligned_and_counted),
        cmocka_unit_test(impossible_sizes_are_refused_without_a_limit),
        cmocka_unit_test(resizing_keeps_the_contents),
        cmocka_unit_test(threads_never_pass_the_limit),
        cmocka_unit_test(only_a_patient_thread_sheds_and_only_until_it_fails),
        cmocka_unit_test(arena_pieces_never_overlap),
        cmocka_unit_test(buffer_behaves_as_an_array),
        cmocka_unit_test(buffer_remembers_a_failure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
