// The public interface, as a program that links the library sees it.
#include <math.h>
#include <pthread.h>

#include <apus.h>

#include "base/checked.h"
#include "support/tiny_checkpoint.h"
#include "support/unit.h"

static TinyCheckpoint tiny;
static ApusModel *model;
static size_t log_lines;

#define assert_status(call) unit_require((call) == APUS_OK, apus_last_error(), __FILE__, __LINE__)

static void assert_fails(ApusStatus status, ApusStatus expected, const char *cause) {
    assert_int_equal(status, expected);
    unit_require(strstr(apus_last_error(), cause), apus_last_error(), __FILE__, __LINE__);
}

static void count_line(void *count, ApusLogLevel level, const char *line) {
    *(size_t *)count += level == APUS_LOG_INFO && *line;
}

static int set_up(void **state) {
    (void)state;
    tiny_checkpoint_create(&tiny);
    ApusModelOptions options = {.size = sizeof options,
                                .context_length = 128,
                                .threads = 1,
                                .log = count_line,
                                .log_context = &log_lines};
    assert_status(apus_model_open(tiny.folder.text, &options, &model));
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    apus_model_close(model);
    tiny_checkpoint_remove(&tiny);
    return 0;
}

static void options_take_effect(void **state) {
    (void)state;
    assert_string_equal(apus_version(), APUS_VERSION);
    assert_int_equal(apus_model_context_length(model), 128);
    assert_int_equal(apus_model_vocabulary_size(model), TINY_VOCABULARY);
    assert_true(log_lines > 0);
}

// Returns the cached tokens of the second of two runs, with the first run's in `*first`.
static size_t complete_twice(ApusModelOptions options, size_t *first) {
    static const int32_t prompt[100];
    options.size = sizeof options;
    options.threads = 1;
    ApusModel *other;
    ApusRequest *request;
    assert_status(apus_model_open(tiny.folder.text, &options, &other));
    assert_status(apus_request_create(other, &request));
    assert_status(apus_request_set(request, "max_tokens", 1));
    ApusResult result = {.size = sizeof result};
    assert_status(apus_complete_tokens(request, prompt, COUNT_OF(prompt), NULL, NULL, &result));
    *first = result.cached_tokens;
    assert_status(apus_complete_tokens(request, prompt, COUNT_OF(prompt), NULL, NULL, &result));
    apus_request_free(request);
    apus_model_close(other);
    return result.cached_tokens;
}

static void prompts_are_cached_as_asked(void **state) {
    (void)state;
    size_t first;
    assert_int_equal(complete_twice((ApusModelOptions){.cache_memory = 1}, &first), 0);
    ApusModelOptions on_disk = {.cache_dir = tiny.root.text};
    assert_int_equal(complete_twice(on_disk, &first), 99);
    assert_int_equal(first, 0);
    complete_twice(on_disk, &first);
    assert_int_equal(first, 64);
    on_disk.cache_size = 1;
    complete_twice(on_disk, &first);
    assert_int_equal(first, 0);
}

static void options_may_come_from_a_newer_header(void **state) {
    (void)state;
    struct {
        ApusModelOptions known;
        size_t newer;
    } options = {.known = {.size = sizeof options, .threads = 1}};
    ApusModel *other;
    assert_status(apus_model_open(tiny.folder.text, &options.known, &other));
    apus_model_close(other);
    options.newer = 1;
    assert_fails(apus_model_open(tiny.folder.text, &options.known, &other), APUS_ERROR_UNSUPPORTED,
                 "has a field");
    assert_null(other);
    options.known.size = 0;
    assert_fails(apus_model_open(tiny.folder.text, &options.known, &other), APUS_ERROR_INVALID,
                 "options.size");
}

// Whichever allocation the limit refuses, the failure is clean.
static void every_memory_limit_works_or_says_so(void **state) {
    (void)state;
    ApusStatus status = APUS_ERROR_MEMORY;
    for (size_t limit = 64; status == APUS_ERROR_MEMORY; limit += limit / 16) {
        ApusModelOptions options = {.size = sizeof options, .memory_limit = limit, .threads = 1};
        ApusModel *small = NULL;
        ApusRequest *request = NULL;
        status = apus_model_open(tiny.folder.text, &options, &small);
        status = status ? status : apus_request_create(small, &request);
        status = status ? status : apus_request_set(request, "max_tokens", 2);
        status = status ? status : apus_complete(request, "a", NULL, NULL, NULL);
        apus_request_free(request);
        apus_model_close(small);
    }
    assert_status(status);
}

static void text_and_tokens_round_trip(void **state) {
    (void)state;
    const char text[] = "é\0<|im_end|>";
    const int32_t expected[] = {0xC3, 0xA9, 0, TINY_END_OF_TURN};
    int32_t tokens[COUNT_OF(expected)];
    size_t count;
    assert_fails(apus_tokenize(model, text, sizeof text - 1, true, NULL, 0, &count),
                 APUS_ERROR_CAPACITY, "needs 4");
    assert_status(apus_tokenize(model, text, sizeof text - 1, true, tokens, count, &count));
    assert_memory_equal(tokens, expected, sizeof expected);

    char decoded[sizeof text];
    size_t length;
    assert_int_equal(apus_detokenize(model, tokens, count, decoded, sizeof text - 1, &length),
                     APUS_ERROR_CAPACITY);
    assert_status(apus_detokenize(model, tokens, count, decoded, length + 1, &length));
    assert_memory_equal(decoded, text, sizeof text);

    assert_fails(apus_tokenize(model, "a\xFF", 2, true, tokens, 4, &count), APUS_ERROR_INVALID,
                 "byte 1");
    assert_fails(apus_detokenize(model, &(int32_t){-1}, 1, decoded, 1, &length), APUS_ERROR_INVALID,
                 "-1");
}

static bool take_three_bytes(void *taken, const char *text, size_t length) {
    strncat(taken, text, length);
    return strlen(taken) < 3;
}

static void replies_stream_and_stop(void **state) {
    (void)state;
    ApusRequest *request;
    ApusResult result = {.size = sizeof result};
    assert_status(apus_request_create(model, &request));
    assert_status(apus_request_add_logit_bias(request, 'x', 100));
    assert_status(apus_request_add_message(request, "user", "Hi"));
    char taken[8] = "";
    assert_status(apus_chat(request, take_three_bytes, taken, &result));
    assert_string_equal(taken, "xxx");
    assert_string_equal(result.text, "xxx");
    assert_int_equal(result.finish_reason, APUS_FINISH_CALLBACK);
    assert_int_equal(result.prompt_tokens, strlen("<user\nHi>\n<assistant\n"));

    assert_status(apus_request_set(request, "max_tokens", 5));
    assert_status(apus_complete(request, "abc", NULL, NULL, &result));
    assert_string_equal(result.text, "xxxxx");
    assert_int_equal(result.finish_reason, APUS_FINISH_LENGTH);
    assert_true(result.prompt_tokens == 3 && result.completion_tokens == 5);

    assert_status(apus_request_add_stop(request, "xx"));
    assert_status(apus_complete_tokens(request, &(int32_t){1}, 1, NULL, NULL, &result));
    assert_string_equal(result.text, "");
    assert_int_equal(result.finish_reason, APUS_FINISH_STOP_STRING);

    assert_status(apus_request_add_logit_bias(request, TINY_END_OF_TURN, 200));
    assert_status(apus_chat(request, NULL, NULL, &result));
    assert_int_equal(result.finish_reason, APUS_FINISH_STOP_TOKEN);
    apus_request_free(request);
}

static void templates_see_their_variables(void **state) {
    (void)state;
    TinyCheckpoint edited;
    tiny_checkpoint_create(&edited);
    tiny_checkpoint_edit(&edited, "chat_template.jinja", "{{ 'ab' * times }}");
    ApusModel *other;
    ApusRequest *request;
    ApusResult result = {.size = sizeof result};
    assert_status(apus_model_open(edited.folder.text, NULL, &other));
    assert_status(apus_request_create(other, &request));
    assert_status(apus_request_set(request, "max_tokens", 0));
    assert_status(apus_request_add_message(request, "user", ""));
    assert_status(apus_request_set_template_variables(request, "{\"times\": 4}"));
    assert_status(apus_chat(request, NULL, NULL, &result));
    assert_int_equal(result.prompt_tokens, 8);
    apus_request_free(request);
    apus_model_close(other);
    tiny_checkpoint_remove(&edited);
}

static void mistakes_are_named_and_harmless(void **state) {
    (void)state;
    const ApusStatus invalid = APUS_ERROR_INVALID;
    ApusRequest *request;
    assert_fails(apus_request_create(NULL, &request), invalid, "must not be NULL");
    assert_status(apus_request_create(model, &request));
    assert_fails(apus_request_set(request, "heat", 1), invalid, "heat");
    assert_fails(apus_request_set(request, "top_p", NAN), invalid, "top_p");
    assert_fails(apus_request_add_logit_bias(request, TINY_VOCABULARY, 1), invalid, "logit_bias");
    assert_fails(apus_request_add_stop(request, "\xC3"), invalid, "UTF-8");
    assert_fails(apus_request_add_message(request, "user", "\xFF"), invalid, "content");
    assert_fails(apus_request_set_template_variables(request, "[]"), invalid, "an object");
    assert_fails(apus_chat(request, NULL, NULL, NULL), invalid, "no messages");
    assert_fails(apus_complete(request, "", NULL, NULL, NULL), invalid, "prompt is empty");
    assert_fails(apus_complete(request, "a", NULL, NULL, &(ApusResult){0}), invalid, "result.size");
    const int32_t zeros[128] = {0};
    assert_fails(apus_complete_tokens(request, zeros, COUNT_OF(zeros), NULL, NULL, NULL),
                 APUS_ERROR_CONTEXT_FULL, "prompt is too long");
    assert_status(apus_complete(request, "a", NULL, NULL, NULL));
    apus_request_free(request);
}

typedef struct {
    ApusRequest *request;
    ApusResult result;
    ApusStatus status;
    pthread_t thread;
} Caller;

static void *call(void *argument) {
    Caller *caller = argument;
    caller->result.size = sizeof caller->result;
    caller->status = apus_complete(caller->request, "Once", NULL, NULL, &caller->result);
    return NULL;
}

static void threads_share_a_model(void **state) {
    (void)state;
    Caller callers[6];
    for (size_t i = 0; i < COUNT_OF(callers); i++) {
        assert_status(apus_request_create(model, &callers[i].request));
        assert_status(apus_request_set_seed(callers[i].request, i));
        assert_int_equal(pthread_create(&callers[i].thread, NULL, call, &callers[i]), 0);
    }
    for (size_t i = 0; i < COUNT_OF(callers); i++) {
        assert_int_equal(pthread_join(callers[i].thread, NULL), 0);
    }
    for (size_t i = 0; i < COUNT_OF(callers); i++) {
        assert_int_equal(callers[i].status, APUS_OK);
        Caller alone = {0};
        assert_status(apus_request_create(model, &alone.request));
        assert_status(apus_request_set_seed(alone.request, i));
        call(&alone);
        assert_int_equal(alone.result.text_length, callers[i].result.text_length);
        assert_memory_equal(alone.result.text, callers[i].result.text, alone.result.text_length);
        apus_request_free(alone.request);
        apus_request_free(callers[i].request);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(options_take_effect),
        cmocka_unit_test(prompts_are_cached_as_asked),
        cmocka_unit_test(options_may_come_from_a_newer_header),
        cmocka_unit_test(every_memory_limit_works_or_says_so),
        cmocka_unit_test(text_and_tokens_round_trip),
        cmocka_unit_test(replies_stream_and_stop),
        cmocka_unit_test(templates_see_their_variables),
        cmocka_unit_test(mistakes_are_named_and_harmless),
        cmocka_unit_test(threads_share_a_model),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
