// JSON's limits and C interface. tests/python/test_json.py compares its results with Python's.
#include <math.h>

#include "base/checked.h"
#include "base/json_writer.h"
#include "support/unit.h"

// Whether `text` parses. Nothing may be left allocated either way.
static bool parses(Slice text, JsonOptions options, size_t memory, Error *error) {
    Budget budget;
    budget_init(&budget, memory);
    Arena arena = {.budget = &budget};
    bool ok = json_parse(&arena, text, options, error) != NULL;
    arena_free(&arena);
    assert_int_equal(budget.used, 0);
    return ok;
}

static void depth_and_values_are_limited(void **state) {
    (void)state;
    Error error;
    char nested[2 * (JSON_MAX_DEPTH + 1)];
    memset(nested, '[', sizeof nested / 2);
    memset(nested + sizeof nested / 2, ']', sizeof nested / 2);
    assert_true(parses((Slice){nested + 1, sizeof nested - 2}, (JsonOptions){0}, MIB, &error));
    assert_false(parses((Slice){nested, sizeof nested}, (JsonOptions){0}, MIB, &error));
    assert_non_null(strstr(error.message, "nested more than 256"));

    Slice four_values = slice_of("[1, {\"a\": 2}]");
    assert_true(parses(four_values, (JsonOptions){.max_values = 4}, MIB, &error));
    assert_false(parses(four_values, (JsonOptions){.max_values = 3}, MIB, &error));
    assert_int_equal(error.code, ERROR_INVALID);
    assert_false(parses((Slice){0}, (JsonOptions){0}, MIB, &error));
}

static void any_budget_gives_the_whole_tree_or_an_error(void **state) {
    (void)state;
    Budget ample;
    budget_init(&ample, MIB);
    Buffer text = {.budget = &ample};
    for (int i = 0; i < 40; i++) {
        buffer_printf(&text, "%c\"k%d\":[%d,\"%*s\\n\"]", i ? ',' : '{', i, i, i * i, "");
    }
    buffer_append_byte(&text, '}');
    const Json *tree = NULL;
    for (size_t limit = 0; !tree; limit += BUDGET_ALIGNMENT) {
        Budget budget;
        Error error;
        budget_init(&budget, limit);
        Arena arena = {.budget = &budget};
        tree = json_parse(&arena, buffer_slice(&text), (JsonOptions){0}, &error);
        if (tree) {
            Buffer written = {.budget = &ample};
            json_write_tree(&(JsonWriter){.out = &written}, NULL, tree);
            assert_string_equal(written.bytes, text.bytes);
            buffer_free(&written);
        } else {
            assert_ok(error.code == ERROR_MEMORY, &error);
        }
        arena_free(&arena);
        assert_int_equal(budget.used, 0);
    }
    buffer_free(&text);
}

static void lookups_chain_through_anything(void **state) {
    (void)state;
    Budget budget;
    Error error;
    budget_init(&budget, MIB);
    Arena arena = {.budget = &budget};
    char text[] = "{\"a\": {\"b\": \"c\", \"yes\": true, \"none\": null}, \"list\": []}";
    const Json *root = json_parse(&arena, slice_of(text), (JsonOptions){0}, &error);
    assert_ok(root, &error);
    memset(text, 0, sizeof text);
    const Json *inner = json_get(root, "a");
    assert_true(json_is_text(json_get(inner, "b"), "c"));
    assert_string_equal(json_get(inner, "b")->text.bytes, "c");
    assert_true(json_is_true(json_get(inner, "yes")));
    assert_false(json_is_set(json_get(inner, "none")));
    assert_null(json_get(json_get(json_get(root, "list"), "a"), "b"));
    assert_false(json_to_int(json_get(inner, "yes"), &(int64_t){0}));
    assert_false(json_to_double(NULL, &(double){0}));
    assert_string_equal(json_describe(json_get(root, "list")), "an array");
    assert_string_equal(json_describe(NULL), "nothing");
    arena_free(&arena);
}

static void writer_places_keys_and_commas(void **state) {
    (void)state;
    Budget budget;
    budget_init(&budget, MIB);
    Buffer out = {.budget = &budget};
    JsonWriter writer = {.out = &out};
    json_begin_object(&writer, NULL);
    json_write_int(&writer, "least", INT64_MIN);
    json_write_key(&writer, (Slice){"a\0", 2});
    json_begin_array(&writer, NULL);
    json_write_double(&writer, NULL, NAN);
    json_write_float(&writer, NULL, -INFINITY);
    json_write_float(&writer, NULL, 0.1F);
    json_write_double(&writer, NULL, 0.1F);
    json_write_slice(&writer, NULL, (Slice){0});
    json_end_array(&writer);
    json_write_tree(&writer, "absent", NULL);
    json_end_object(&writer);
    assert_string_equal(out.bytes, "{\"least\":-9223372036854775808,"
                                   "\"a\\u0000\":[null,null,0.1,0.10000000149011612,\"\"],"
                                   "\"absent\":null}");
    buffer_free(&out);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(depth_and_values_are_limited),
        cmocka_unit_test(any_budget_gives_the_whole_tree_or_an_error),
        cmocka_unit_test(lookups_chain_through_anything),
        cmocka_unit_test(writer_places_keys_and_commas),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
