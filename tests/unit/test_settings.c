// Layers of settings, and their ranges.
#include "base/checked.h"
#include "chat/settings.h"
#include "support/unit.h"

static Error error;

static bool parse(const char *text, Settings *settings) {
    Budget budget;
    budget_init(&budget, MIB);
    Arena arena = {.budget = &budget};
    const Json *object = json_parse(&arena, slice_of(text), (JsonOptions){0}, &error);
    assert_ok(object, &error);
    *settings = (Settings){0};
    bool ok = settings_read(settings, object, &error);
    arena_free(&arena);
    return ok;
}

static Settings layer(const char *text) {
    Settings settings;
    assert_ok(parse(text, &settings), &error);
    return settings;
}

static void upper_layers_win_even_with_zero(void **state) {
    (void)state;
    Settings request = layer("{\"temperature\": 0, \"top_p\": null, \"max_tokens\": 0}");
    Settings flags = layer("{\"temperature\": 0.5, \"top_k\": 0, \"seed\": 0, \"max_tokens\": 9}");
    Settings model = layer("{\"temperature\": 0.6, \"top_k\": 20, \"top_p\": 0.75}");
    settings_inherit(&flags, &model);
    settings_inherit(&request, &flags);
    Sampling sampling = settings_sampling(&request);
    assert_true(sampling.temperature == 0 && sampling.top_k == 0 && sampling.top_p == 0.75F);
    assert_true(sampling.min_p == 0 && sampling.repetition_penalty == 1 && sampling.seed == 0);
    assert_int_equal(settings_max_tokens(&request), 0);
}

static void no_limit_has_several_spellings(void **state) {
    (void)state;
    const char *texts[] = {"{}", "{\"top_k\": -1, \"max_tokens\": -1}",
                           "{\"top_k\": 0, \"max_tokens\": 18446744073709551615}"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        Settings settings = layer(texts[i]);
        assert_int_equal(settings_sampling(&settings).top_k, 0);
        assert_int_equal(settings_max_tokens(&settings), SIZE_MAX);
    }
}

static void seeds_are_exact_or_fresh(void **state) {
    (void)state;
    assert_int_equal(layer("{\"seed\": 18446744073709551614}").seed, UINT64_MAX - 1);
    assert_int_equal(layer("{\"seed\": -9223372036854775808}").seed, (uint64_t)1 << 63);
    assert_int_equal(layer("{\"seed\": 7.0}").seed, 7);

    Settings open = {0};
    assert_int_not_equal(settings_sampling(&open).seed, settings_sampling(&open).seed);
    Settings random = layer("{\"seed\": -1}");
    Settings flags = layer("{\"seed\": 5}");
    settings_inherit(&random, &flags);
    assert_int_not_equal(settings_sampling(&random).seed, settings_sampling(&random).seed);
}

static void bad_values_name_their_field(void **state) {
    (void)state;
    const char *texts[] = {
        "{\"temperature\": -0.1}",
        "{\"temperature\": \"1\"}",
        "{\"temperature\": 1e999}",
        "{\"top_k\": 1.5}",
        "{\"top_k\": -2}",
        "{\"top_p\": 1.01}",
        "{\"min_p\": true}",
        "{\"repetition_penalty\": 0}",
        "{\"presence_penalty\": 2.5}",
        "{\"frequency_penalty\": -3}",
        "{\"max_tokens\": -5}",
        "{\"seed\": 1.5}",
        "{\"seed\": \"1\"}",
        "{\"seed\": 18446744073709551616}",
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        Settings settings;
        assert_false(parse(texts[i], &settings));
        assert_int_equal(error.code, ERROR_INVALID);
        assert_memory_equal(error.message, texts[i] + 2, strcspn(texts[i] + 2, "\""));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(upper_layers_win_even_with_zero),
        cmocka_unit_test(no_limit_has_several_spellings),
        cmocka_unit_test(seeds_are_exact_or_fresh),
        cmocka_unit_test(bad_values_name_their_field),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
