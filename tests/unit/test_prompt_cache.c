// What a request finds in memory, on each kind of state. Every answer is checked against a cold
// one.
#include "base/checked.h"
#include "base/random.h"
#include "engine/cache/prompt_cache.h"
#include "support/engine_rig.h"
#include "support/unit.h"

enum {
    HEADER = 3
};

typedef struct {
    int32_t tokens[RIG_CONTEXT];
    size_t length;
    size_t boundaries[256];
    size_t count;
    size_t question_end;
} Chat;

static Rig rig;
static Rig cold;
static Error error;
static uint64_t messages_made;

static void open_rigs(ModelKind kind, RigOptions options) {
    rig_open(&rig, kind, options);
    rig_load(&cold, kind, (RigOptions){0});
}

static void close_rigs(void) {
    rig_close(&rig);
    rig_close(&cold);
}

static void add_message(Chat *chat, size_t count) {
    invent_tokens(chat->tokens + chat->length, count, 1 + messages_made++ % 299);
    chat->length += count;
    chat->boundaries[chat->count++] = chat->length;
}

static void add_question(Chat *chat, size_t count) {
    add_message(chat, count);
    chat->question_end = chat->length;
}

static void go_back_to(Chat *chat, size_t messages) {
    chat->count = messages;
    chat->length = chat->boundaries[messages - 1];
}

// With a generation prompt, which does not stay in the chat.
static Answer ask(Chat *chat, size_t max_tokens, Rig *checker) {
    invent_tokens(chat->tokens + chat->length, HEADER, 0);
    JobRequest request = rig_request(chat->tokens, chat->length + HEADER, max_tokens);
    request.boundaries = chat->boundaries;
    request.boundary_count = chat->count;
    request.question_end = chat->question_end;
    return rig_ask(&rig, checker, &request);
}

static void replay(Chat *chat, const Answer *answer) {
    chat->length += HEADER;
    for (size_t i = 0; i < answer->counts[0]; i++) {
        chat->tokens[chat->length++] = answer->tokens[0][i].token;
    }
    chat->boundaries[chat->count++] = chat->length;
}

static void generated_tokens_are_reused(void **state) {
    (void)state;
    for (ModelKind kind = 0; kind < KIND_COUNT; kind++) {
        open_rigs(kind, (RigOptions){0});
        Chat chat = {0};
        for (size_t turn = 0; turn < 4; turn++) {
            // The last token of a reply was never read.
            size_t computed = turn > 0 ? chat.length - 1 : 0;
            add_question(&chat, 50);
            Answer answer = ask(&chat, 30, &cold);
            assert_int_equal(answer.cached, computed);
            replay(&chat, &answer);
        }
        close_rigs();
    }
}

static void an_edit_resumes_at_the_message_before(void **state) {
    (void)state;
    for (ModelKind kind = 0; kind < KIND_COUNT; kind++) {
        open_rigs(kind, (RigOptions){0});
        Chat chat = {0};
        for (size_t i = 0; i < 7; i++) {
            add_question(&chat, 45 + i);
        }
        ask(&chat, 2, &cold);
        for (size_t kept = 6; kept > 0; kept--) {
            go_back_to(&chat, kept);
            size_t boundary = chat.length;
            add_question(&chat, 20);
            assert_int_equal(ask(&chat, 2, &cold).cached, boundary);
        }
        close_rigs();
    }
}

static void the_question_outlasts_many_tool_rounds(void **state) {
    (void)state;
    for (ModelKind kind = 0; kind < KIND_COUNT; kind++) {
        open_rigs(kind, (RigOptions){0});
        Chat chat = {0};
        add_message(&chat, 100);
        add_question(&chat, 9);
        for (size_t round = 0; round < 40; round++) {
            size_t asked = chat.length;
            ask(&chat, 8, NULL);
            add_message(&chat, 12); // The call, as the template rewrites it.
            add_message(&chat, 20);
            assert_int_equal(ask(&chat, 1, NULL).cached, asked);
        }
        assert_in_range(rig_await_idle(&rig).cache_entries, 1, PROMPT_CACHE_MAX_SNAPSHOTS);
        go_back_to(&chat, 2);
        add_message(&chat, 200);
        add_question(&chat, 9);
        assert_int_equal(ask(&chat, 2, &cold).cached, 109);
        close_rigs();
    }
}

// The room is for the two chats and a few of the second one's snapshots.
static void a_busy_chat_does_not_evict_a_resting_one(void **state) {
    (void)state;
    for (ModelKind kind = 0; kind < KIND_COUNT; kind++) {
        open_rigs(kind, (RigOptions){.room = 2400});
        static Chat first;
        static Chat second;
        first = (Chat){0};
        add_message(&first, 100);
        second = first;
        add_question(&first, 400);
        ask(&first, 4, &cold);
        for (size_t turn = 0; turn < 10; turn++) {
            size_t known = second.length;
            add_message(&second, 30);
            add_question(&second, 30);
            assert_int_equal(ask(&second, 4, NULL).cached, known);
        }
        assert_true(kind == KIND_PLAIN || rig_await_idle(&rig).evictions > 0);
        add_question(&first, 10);
        assert_int_equal(ask(&first, 4, &cold).cached, 500);
        close_rigs();
    }
}

static size_t ask_raw(size_t shared, size_t length) {
    static int32_t tokens[RIG_CONTEXT];
    invent_tokens(tokens, shared, 0);
    invent_tokens(tokens + shared, length - shared, 1 + messages_made++ % 299);
    JobRequest request = rig_request(tokens, length, 2);
    return rig_ask(&rig, &cold, &request).cached;
}

static void text_without_messages_gets_snapshots_too(void **state) {
    (void)state;
    open_rigs(KIND_RECURRENT, (RigOptions){0});
    assert_int_equal(ask_raw(1400, 1400), 0);
    assert_int_equal(ask_raw(1400, 1400), 1399);
    assert_in_range(ask_raw(1350, 1400), 1350 - 128, 1350);
    // The first time from the interval's snapshot, and then from where the prompts part.
    assert_int_equal(ask_raw(1100, 1110), 1024);
    assert_int_equal(ask_raw(1100, 1110), 1100);
    close_rigs();
}

static void the_cache_gives_way_to_other_threads(void **state) {
    (void)state;
    open_rigs(KIND_PLAIN, (RigOptions){.room = 1000});
    size_t room = budget_left(&rig.budget);
    ask_raw(800, 800);
    rig_await_idle(&rig);
    assert_null(budget_alloc(&rig.budget, 2 * room, &error));
    assert_int_equal(ask_raw(800, 800), 799);
    void *body = budget_alloc(&rig.budget, room / 2, &error);
    assert_ok(body, &error);
    budget_free(body);
    assert_in_range(ask_raw(800, 800), 300, 500); // It lost only its end.
    close_rigs();
}

static void the_cache_keeps_to_its_own_limit(void **state) {
    (void)state;
    open_rigs(KIND_PLAIN, (RigOptions){.engine.cache_memory = 200 * KIB});
    ask_raw(800, 800);
    assert_in_range(rig_await_idle(&rig).cache_bytes, 100 * KIB, 200 * KIB);
    close_rigs();
    open_rigs(KIND_WINDOW, (RigOptions){.engine.no_memory_cache = true});
    ask_raw(100, 100);
    assert_int_equal(ask_raw(100, 100), 0);
    rig_await_idle(&rig);
    assert_int_equal(model_state_size(rig.model), 0);
    close_rigs();
}

static void put(PromptCache *cache, Prefix prefix) {
    Span span = {.sequence = sequence_create(cold.model, &error),
                 .tokens = prefix.tokens,
                 .count = prefix.length};
    assert_ok(span.sequence && model_step(cold.model, &span, 1, &error), &error);
    prompt_cache_put(cache, &prefix, span.sequence);
}

static void the_snapshot_before_a_reply_is_the_last_to_go(void **state) {
    (void)state;
    rig_load(&cold, KIND_RECURRENT, (RigOptions){0});
    PromptCache *cache = prompt_cache_create(&cold.budget, false, &error);
    assert_ok(cache, &error);
    int32_t tokens[60];
    invent_tokens(tokens, COUNT_OF(tokens), 1);
    Landmarks landmarks = {.opening = 10, .question = 20, .reply = 40};
    for (size_t length = 10; length <= COUNT_OF(tokens); length += 10) {
        put(cache, (Prefix){.tokens = tokens, .length = length, .landmarks = landmarks});
    }
    while (prompt_cache_count(cache) > 1) {
        prompt_cache_evict(cache);
    }
    assert_int_equal(prompt_cache_find(cache, KV_PLAIN, tokens, COUNT_OF(tokens)).length,
                     landmarks.reply);
    prompt_cache_free(cache);
    rig_close(&cold);
}

enum {
    RUNS = 300,
    LONGEST_RUN = 14,
};

// Two letters and short runs give a deep trie, in which every case of the search comes up.
static void the_search_agrees_with_comparing_every_entry(void **state) {
    (void)state;
    rig_load(&cold, KIND_PLAIN, (RigOptions){0});
    PromptCache *cache = prompt_cache_create(&cold.budget, true, &error);
    assert_ok(cache, &error);
    static int32_t runs[RUNS][LONGEST_RUN];
    size_t lengths[RUNS];
    Random random = {.seed = 1};
    for (size_t i = 0; i < RUNS; i++) {
        lengths[i] = 1 + random_below(&random, LONGEST_RUN);
        for (size_t j = 0; j < lengths[i]; j++) {
            runs[i][j] = (int32_t)random_below(&random, 2);
        }
        size_t longest = 0;
        for (size_t other = 0; other < i; other++) {
            size_t same = 0;
            while (same < size_min(lengths[i], lengths[other]) &&
                   runs[i][same] == runs[other][same]) {
                same++;
            }
            longest = size_max(longest, same);
        }
        assert_int_equal(prompt_cache_find(cache, KV_PLAIN, runs[i], lengths[i]).length, longest);
        put(cache, (Prefix){.tokens = runs[i], .length = lengths[i]});
    }
    prompt_cache_free(cache);
    rig_close(&cold);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(generated_tokens_are_reused),
        cmocka_unit_test(an_edit_resumes_at_the_message_before),
        cmocka_unit_test(the_question_outlasts_many_tool_rounds),
        cmocka_unit_test(a_busy_chat_does_not_evict_a_resting_one),
        cmocka_unit_test(the_snapshot_before_a_reply_is_the_last_to_go),
        cmocka_unit_test(text_without_messages_gets_snapshots_too),
        cmocka_unit_test(the_cache_gives_way_to_other_threads),
        cmocka_unit_test(the_cache_keeps_to_its_own_limit),
        cmocka_unit_test(the_search_agrees_with_comparing_every_entry),
    };
    return cmocka_run_group_tests(tests, rig_set_up, rig_tear_down);
}
