// The parts of the tokenizer's interface that have no counterpart in the `tokenizers` library.
// tests/python compares the rest with it.
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/file.h"
#include "support/unit.h"
#include "text/tokenizer.h"

static const char document[] =
    "{\"model\": {\"type\": \"BPE\", \"byte_fallback\": true, \"merges\": [\"a b\", \"_ ab\"],"
    "  \"vocab\": {\"a\": 0, \"b\": 1, \"_\": 2, \"ab\": 3, \"_ab\": 4, \"<0xC3>\": 5,"
    "              \"<0xA9>\": 6, \"<s>\": 9}},"
    " \"added_tokens\": [{\"id\": 9, \"content\": \"<s>\", \"special\": true},"
    "                    {\"id\": 10, \"content\": \"<t>\", \"normalized\": true}],"
    " \"normalizer\": {\"type\": \"NFC\"},"
    " \"pre_tokenizer\": {\"type\": \"Sequence\", \"pretokenizers\": ["
    "   {\"type\": \"Split\", \"pattern\": {\"Regex\": \" ?\\\\p{L}+\"}, \"behavior\": \"Isolated\"},"
    "   {\"type\": \"Metaspace\", \"replacement\": \"_\", \"prepend_scheme\": \"first\"}]},"
    " \"decoder\": {\"type\": \"Sequence\", \"decoders\": ["
    "   {\"type\": \"Metaspace\", \"replacement\": \"_\"}, {\"type\": \"ByteFallback\"}]}}";
static const char sample[] = "ab abe\u0301<s>ba<t>";
static const int32_t sample_ids[] = {4, 4, 5, 6, 9, 1, 0, 10};

static char path[] = "/tmp/apus-tokenizer-XXXXXX";
static Budget budget;
static Tokenizer *tokenizer;

static int load(void **state) {
    (void)state;
    Error error;
    budget_init(&budget, GIB);
    if (close(mkstemp(path)) == 0 && file_write_atomically(path, slice_of(document), &error)) {
        tokenizer = tokenizer_load(&budget, path, &error);
    }
    return tokenizer ? 0 : -1;
}

static int unload(void **state) {
    (void)state;
    tokenizer_free(tokenizer);
    return unlink(path);
}

static bool encodes_sample(Budget *memory, Error *error) {
    TokenList tokens = {.budget = memory};
    bool ok = tokenizer_encode(tokenizer, slice_of(sample), (EncodeOptions){0}, &tokens, error);
    if (ok && (tokens.count != COUNT_OF(sample_ids) ||
               memcmp(tokens.ids, sample_ids, sizeof sample_ids) != 0)) {
        ok = error_set(error, ERROR_INVALID, "the ids are wrong");
    }
    token_list_free(&tokens);
    return ok;
}

static void tokens_are_found_by_spelling_and_by_id(void **state) {
    (void)state;
    assert_int_equal(tokenizer_size(tokenizer), 11);
    assert_int_equal(tokenizer_find(tokenizer, slice_of("_ab")), 4);
    assert_int_equal(tokenizer_find(tokenizer, slice_of("<t>")), 10);
    assert_int_equal(tokenizer_find(tokenizer, slice_of(" ab")), -1);
    assert_true(slice_is(tokenizer_piece(tokenizer, 4), " ab"));
    assert_true(slice_is(tokenizer_piece(tokenizer, 5), "\xC3"));
    assert_true(tokenizer_is_special(tokenizer, 9));
    assert_false(tokenizer_is_special(tokenizer, 10));

    static const int32_t unknown[] = {-1, 7, 11, INT32_MAX};
    for (size_t i = 0; i < COUNT_OF(unknown); i++) {
        assert_int_equal(tokenizer_piece(tokenizer, unknown[i]).length, 0);
        assert_false(tokenizer_is_special(tokenizer, unknown[i]));
    }
}

static void a_continuation_keeps_its_leading_space(void **state) {
    (void)state;
    Detokenizer detokenizer = {.tokenizer = tokenizer};
    Buffer text = {.budget = &budget};
    detokenizer_push(&detokenizer, 4, &text);
    assert_true(slice_is(buffer_slice(&text), " ab"));
    buffer_free(&text);
}

static void bad_arguments_leave_the_list_alone(void **state) {
    (void)state;
    Error error;
    TokenList tokens = {.budget = &budget};
    assert_ok(tokenizer_encode(tokenizer, slice_of("ab"), (EncodeOptions){0}, &tokens, &error),
              &error);
    assert_false(
        tokenizer_encode(tokenizer, slice_of("a\xC3"), (EncodeOptions){0}, &tokens, &error));
    assert_non_null(strstr(error.message, "UTF-8 at byte 1"));

    static const ByteRange bad[][2] = {{{0, 1}, {1, 3}}, {{1, 2}, {0, 1}}, {{0, 0}, {2, 1}}};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        EncodeOptions options = {.untrusted = bad[i], .untrusted_count = 2};
        assert_false(tokenizer_encode(tokenizer, slice_of("ab"), options, &tokens, &error));
        assert_int_equal(error.code, ERROR_INVALID);
    }
    assert_int_equal(tokens.count, 1);
    token_list_free(&tokens);
}

static void loading_survives_every_limit(void **state) {
    (void)state;
    Tokenizer *loaded = NULL;
    for (size_t limit = 0; !loaded; limit += 2 * (size_t)BUDGET_ALIGNMENT) {
        Budget small;
        Error error;
        budget_init(&small, limit);
        loaded = tokenizer_load(&small, path, &error);
        assert_ok(loaded || error.code == ERROR_MEMORY, &error);
        tokenizer_free(loaded);
        assert_int_equal(small.used, 0);
    }
}

static void encoding_survives_every_limit(void **state) {
    (void)state;
    bool encoded = false;
    for (size_t limit = 0; !encoded; limit += BUDGET_ALIGNMENT) {
        Budget small;
        Error error;
        budget_init(&small, limit);
        encoded = encodes_sample(&small, &error);
        assert_ok(encoded || error.code == ERROR_MEMORY, &error);
        assert_int_equal(small.used, 0);
    }
}

static void *encode_repeatedly(void *error) {
    for (int i = 0; i < 2000; i++) {
        if (!encodes_sample(&budget, error)) {
            return error;
        }
    }
    return NULL;
}

static void threads_share_a_tokenizer(void **state) {
    (void)state;
    pthread_t thread;
    Error errors[2];
    assert_int_equal(pthread_create(&thread, NULL, encode_repeatedly, &errors[0]), 0);
    void *failures[2] = {NULL, encode_repeatedly(&errors[1])};
    assert_int_equal(pthread_join(thread, &failures[0]), 0);
    assert_ok(!failures[0], &errors[0]);
    assert_ok(!failures[1], &errors[1]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tokens_are_found_by_spelling_and_by_id),
        cmocka_unit_test(a_continuation_keeps_its_leading_space),
        cmocka_unit_test(bad_arguments_leave_the_list_alone),
        cmocka_unit_test(loading_survives_every_limit),
        cmocka_unit_test(encoding_survives_every_limit),
        cmocka_unit_test(threads_share_a_tokenizer),
    };
    return cmocka_run_group_tests(tests, load, unload);
}
