// A tree that is written, with or without indentation, reads back the same.
#include "base/json_writer.h"
#include "fuzz.h"

static void check_same(const Json *a, const Json *b) {
    REQUIRE(b && a->type == b->type);
    if (a->type == JSON_BOOL) {
        REQUIRE(a->boolean == b->boolean);
    } else if (a->type == JSON_NUMBER || a->type == JSON_STRING) {
        REQUIRE(slice_equal(a->text, b->text));
        REQUIRE(fuzz_is_utf8(a->text) && a->text.bytes[a->text.length] == '\0');
        int64_t whole;
        double real;
        REQUIRE(!json_to_int(a, &whole) || (json_to_double(a, &real) && real == (double)whole));
    } else if (a->type != JSON_NULL) {
        REQUIRE(a->count == b->count);
    }
    for (size_t i = 0; a->type == JSON_ARRAY && i < a->count; i++) {
        check_same(&a->items[i], &b->items[i]);
    }
    for (size_t i = 0; a->type == JSON_OBJECT && i < a->count; i++) {
        REQUIRE(slice_equal(a->members[i].key, b->members[i].key));
        REQUIRE(i == 0 || !slice_equal(a->members[i].key, a->members[0].key));
        check_same(&a->members[i].value, &b->members[i].value);
    }
}

void fuzz_json(Trial *trial) {
    const Json *tree = fuzz_parse(trial, trial->input);
    if (!tree) {
        fuzz_check_refusal(trial->error);
    }
    JsonOptions lenient = {.allow_non_finite = true};
    const Json *as_config = json_parse(trial->arena, trial->input, lenient, trial->error);
    if (!tree) {
        return;
    }
    check_same(tree, as_config);
    for (int indent = 0; indent <= 1; indent++) {
        Buffer text = {.budget = trial->arena->budget};
        json_write_tree(&(JsonWriter){.out = &text, .indent = indent}, NULL, tree);
        check_same(tree, fuzz_parse(trial, buffer_slice(&text)));
        buffer_free(&text);
    }
}
