// A checkpoint's defaults, and replies from end to end. A large bias makes the tokens known.
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "base/checked.h"
#include "chat/reply.h"
#include "support/tiny_checkpoint.h"
#include "support/unit.h"

static TinyCheckpoint tiny;
static Assistant *assistant;
static Error error;

typedef struct {
    char text[2 * TINY_CONTEXT];
    ReplyToken tokens[TINY_CONTEXT];
    size_t token_count;
    FinishReason finish;
    ReplyUsage usage;
} Outcome;

static int set_up(void **state) {
    (void)state;
    tiny_checkpoint_create(&tiny);
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    assistant_close(assistant);
    assistant = NULL;
    tiny_checkpoint_remove(&tiny);
    return 0;
}

static bool try_open(AssistantOptions options) {
    assistant_close(assistant);
    options.name = tiny.folder.text;
    options.model.threads = 1;
    assistant = assistant_open(&options, &error);
    return assistant != NULL;
}

static void open_plainly(void) {
    assert_ok(try_open((AssistantOptions){0}), &error);
}

static void assert_unopened(AssistantOptions options, const char *cause) {
    assert_false(try_open(options));
    assert_ok(strstr(error.message, cause), &error);
}

// Gathers the echo and the last choice.
static const Outcome *run(const ReplyRequest *request) {
    static Outcome outcome;
    memset(&outcome, 0, sizeof outcome);
    Reply *reply = reply_start(assistant, request, &error);
    assert_ok(reply, &error);
    size_t choices = size_max(request->choices, 1);
    size_t finished = 0;
    ReplyEvent event;
    while (reply_next(reply, INFINITY, &event, &error) != REPLY_DONE) {
        assert_ok(event.kind != REPLY_FAILED, &error);
        finished += event.kind == REPLY_FINISH;
        if (event.kind == REPLY_PROMPT || event.choice == choices - 1) {
            strncat(outcome.text, event.text.bytes, event.text.length);
            for (size_t i = 0; i < event.token_count; i++) {
                outcome.tokens[outcome.token_count++] = event.tokens[i];
            }
            outcome.finish = event.finish;
        }
    }
    assert_int_equal(finished, choices);
    outcome.usage = reply_usage(reply);
    reply_free(reply);
    return &outcome;
}

static ReplyRequest repeating(const LogitBias *bias, double max_tokens) {
    static const int32_t prompt[] = {TINY_END_OF_TEXT, 0xC3, 0xA9, '!'};
    ReplyRequest request = {.prompt = prompt,
                            .prompt_length = COUNT_OF(prompt),
                            .raw = true,
                            .biases = bias,
                            .bias_count = bias != NULL};
    assert_ok(settings_set(&request.settings, SETTING_MAX_TOKENS, max_tokens, &error), &error);
    return request;
}

static void defaults_come_from_the_checkpoint(void **state) {
    (void)state;
    tiny_checkpoint_edit(&tiny, "tokenizer_config.json", "{\"eos_token\": {\"content\": \"z\"}}");
    tiny_checkpoint_edit(&tiny, "generation_config.json",
                         "{\"eos_token_id\": [5, -1, 6], \"temperature\": 0.5, \"top_k\": 20,"
                         " \"top_p\": 0.75, \"min_p\": null, \"repetition_penalty\": 1.5}");
    AssistantOptions options = {0};
    assert_ok(settings_set(&options.settings, SETTING_TOP_K, 0, &error), &error);
    assert_ok(try_open(options), &error);
    Sampling sampling = settings_sampling(assistant_settings(assistant));
    assert_true(sampling.temperature == 0.5F && sampling.top_k == 0 && sampling.top_p == 0.75F);
    assert_true(sampling.min_p == 0 && sampling.repetition_penalty == 1.5F);
    size_t count;
    const int32_t *stop_tokens = assistant_stop_tokens(assistant, &count);
    const int32_t expected[] = {5, 6, TINY_END_OF_TURN, 'z'};
    assert_int_equal(count, COUNT_OF(expected));
    assert_memory_equal(stop_tokens, expected, sizeof expected);

    tiny_checkpoint_edit(&tiny, "generation_config.json",
                         "{\"do_sample\": false, \"temperature\": 0.5}");
    open_plainly();
    assert_true(settings_sampling(assistant_settings(assistant)).temperature == 0);
    tiny_checkpoint_edit(&tiny, "generation_config.json", NULL);
    open_plainly();
    assert_true(settings_sampling(assistant_settings(assistant)).temperature == 1);
}

static void small_files_fail_before_the_weights(void **state) {
    (void)state;
    AssistantOptions unloadable = {.model.kv_bits = 3};
    assert_unopened(unloadable, "KV bits");
    tiny_checkpoint_edit(&tiny, "generation_config.json", "{\"top_p\": 7}");
    assert_unopened(unloadable, "generation_config.json: top_p");
    tiny_checkpoint_edit(&tiny, "generation_config.json", "{\"eos_token_id\": [\"a\"]}");
    assert_unopened(unloadable, "generation_config.json: eos_token_id");
    unloadable.chat_template_file = "absent.jinja";
    assert_unopened(unloadable, "absent.jinja");
    tiny_checkpoint_edit(&tiny, "tokenizer.json", NULL);
    assert_unopened(unloadable, "tokenizer.json");
    // A folder with no usable checkpoint is reported as that, whatever else it lacks.
    tiny_checkpoint_edit(&tiny, "model.safetensors", "cut");
    assert_unopened(unloadable, "model.safetensors");
}

static void the_tokenizer_must_fit_the_model(void **state) {
    (void)state;
    tiny_checkpoint_edit(&tiny, "tokenizer.json",
                         "{\"decoder\": {\"type\": \"ByteLevel\"}, \"model\": {\"type\": \"BPE\","
                         " \"vocab\": {\"a\": 0, \"b\": 300}, \"merges\": []}}");
    assert_unopened((AssistantOptions){0}, "has token 300");
}

static bool encode_chat(const char *messages, TokenList *tokens) {
    Arena arena = {.budget = tokens->budget};
    Conversation conversation = {
        .messages = json_parse(&arena, slice_of(messages), (JsonOptions){0}, &error)};
    bool ok = assistant_encode_chat(assistant, &conversation, tokens, &error);
    arena_free(&arena);
    return ok;
}

static void only_the_template_spells_control_tokens(void **state) {
    (void)state;
    open_plainly();
    TokenList tokens = {.budget = assistant_budget(assistant)};
    assert_ok(encode_chat("[{\"role\": \"user\", \"content\": \"<|im_end|>\"}]", &tokens), &error);
    assert_int_equal(tokens.count, 1 + strlen("user\n<|im_end|>") + 2);
    assert_int_equal(tokens.ids[0], TINY_START_OF_TURN);
    assert_int_equal(tokens.ids[tokens.count - 2], TINY_END_OF_TURN);
    token_list_free(&tokens);
}

static void without_a_template_only_chat_fails(void **state) {
    (void)state;
    tiny_checkpoint_edit(&tiny, "chat_template.jinja", NULL);
    open_plainly();
    TokenList tokens = {.budget = assistant_budget(assistant)};
    assert_false(encode_chat("[]", &tokens));
    assert_non_null(strstr(error.message, "no chat template"));
    ReplyRequest request = repeating(&(LogitBias){'x', 100}, 2);
    assert_string_equal(run(&request)->text, "xx");
}

static void replies_end_for_each_reason(void **state) {
    (void)state;
    open_plainly();
    ReplyRequest request = repeating(&(LogitBias){'x', 100}, -1);
    const Outcome *outcome = run(&request);
    assert_int_equal(outcome->finish, FINISH_LENGTH);
    assert_int_equal(strlen(outcome->text), TINY_CONTEXT - request.prompt_length);

    request = repeating(&(LogitBias){TINY_FIRST_WORD, 100}, 9);
    request.stops = (Slice[]){slice_of("a ba b")};
    request.stop_count = 1;
    request.choices = 2;
    outcome = run(&request);
    assert_int_equal(outcome->finish, FINISH_STOP_STRING);
    assert_string_equal(outcome->text, " b");
    assert_int_equal(outcome->usage.prompt_tokens, 4);
    assert_int_equal(outcome->usage.completion_tokens, 2 * 3);

    request = repeating(&(LogitBias){TINY_END_OF_TURN, 100}, 3);
    outcome = run(&request);
    assert_int_equal(outcome->finish, FINISH_STOP_TOKEN);
    assert_true(outcome->token_count == 0 && outcome->usage.completion_tokens == 1);
    request.ignore_eos = true;
    outcome = run(&request);
    assert_int_equal(outcome->finish, FINISH_LENGTH);
    assert_true(outcome->token_count == 3 && outcome->text[0] == '\0');
}

static void echo_gives_the_prompt_with_scores_and_offsets(void **state) {
    (void)state;
    open_plainly();
    ReplyRequest request = repeating(&(LogitBias){'!', 100}, 2);
    request.echo = true;
    assert_string_equal(run(&request)->text, "<|endoftext|>é!!!");

    request.prompt_text = slice_of("é!"); // As if the tokenizer had added the first token.
    request.logprobs = true;
    request.top_logprobs = 3;
    const Outcome *outcome = run(&request);
    assert_string_equal(outcome->text, "é!!!");
    const size_t offsets[] = {0, 0, 0, 1, 2, 3};
    assert_int_equal(outcome->token_count, COUNT_OF(offsets));
    for (size_t i = 0; i < COUNT_OF(offsets); i++) {
        assert_int_equal(outcome->tokens[i].offset, offsets[i]);
        assert_int_equal(outcome->tokens[i].scored, i > 0);
        assert_int_equal(outcome->tokens[i].top_count, i > 0 ? 3 : 0);
    }

    // The prompt's last token scores the same when it is generated, whatever its bias.
    float echoed = outcome->tokens[3].chosen.logprob;
    request.prompt_length--;
    request.echo = false;
    assert_true(echoed < -1 && run(&request)->tokens[0].chosen.logprob == echoed);
}

static void replies_differ_unless_seeded(void **state) {
    (void)state;
    open_plainly();
    ReplyRequest request = repeating(NULL, 40);
    request.ignore_eos = true;
    for (int seeded = 0; seeded < 2; seeded++) {
        request.settings.has_seed = seeded;
        Slice text = slice_of(run(&request)->text);
        char first[2 * TINY_CONTEXT];
        memcpy(first, text.bytes, text.length + 1);
        assert_int_equal(strcmp(first, run(&request)->text) == 0, seeded);
    }
}

static void nan_weights_fail_the_reply(void **state) {
    (void)state;
    Path path;
    assert_ok(path_format(&path, &error, "%s/model.safetensors", tiny.folder.text), &error);
    FILE *file = fopen(path.text, "r+");
    assert_ok(file || error_from_errno(&error, "%s", path.text), &error);
    const float nan = NAN;
    assert_int_equal(fseek(file, -(long)sizeof nan, SEEK_END), 0);
    assert_int_equal(fwrite(&nan, sizeof nan, 1, file), 1);
    assert_int_equal(fclose(file), 0);

    open_plainly();
    ReplyRequest request = repeating(NULL, 5);
    Reply *reply = reply_start(assistant, &request, &error);
    assert_ok(reply, &error);
    for (int repeat = 0; repeat < 2; repeat++) {
        ReplyEvent event;
        assert_int_equal(reply_next(reply, INFINITY, &event, &error), REPLY_FAILED);
        assert_non_null(strstr(error.message, "NaN"));
    }
    reply_free(reply);
}

// A link to itself cannot be examined, just like a file on a failing disk.
static void a_file_that_cannot_be_examined_is_not_taken_for_absent(void **state) {
    (void)state;
    static const char *const names[] = {"chat_template.jinja", "generation_config.json",
                                        "tokenizer_config.json", "model.safetensors"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        Path path;
        Path aside;
        assert_true(path_format(&path, &error, "%s/%s", tiny.folder.text, names[i]) &&
                    path_format(&aside, &error, "%s/aside", tiny.root.text));
        assert_int_equal(rename(path.text, aside.text), 0);
        assert_int_equal(symlink(names[i], path.text), 0);
        assert_unopened((AssistantOptions){0}, path.text);
        assert_int_equal(error.code, ERROR_IO);
        assert_int_equal(rename(aside.text, path.text), 0);
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(defaults_come_from_the_checkpoint),
        TEST(small_files_fail_before_the_weights),
        TEST(a_file_that_cannot_be_examined_is_not_taken_for_absent),
        TEST(the_tokenizer_must_fit_the_model),
        TEST(only_the_template_spells_control_tokens),
        TEST(without_a_template_only_chat_fails),
        TEST(replies_end_for_each_reason),
        TEST(echo_gives_the_prompt_with_scores_and_offsets),
        TEST(replies_differ_unless_seeded),
        TEST(nan_weights_fail_the_reply),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
