// Clients start, continue, edit, repeat and cancel conversations at random, on threads of their own
// and in too little memory. Every reply must be what it would have been alone and cold.
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/random.h"
#include "support/engine_rig.h"
#include "support/unit.h"

enum {
    CLIENTS = 3,
    CHATS = 3, // Of a client, which sends a turn of each before it reads any.
    ROUNDS = 10,
    LONGEST = 400,
    MOST_MESSAGES = 64,
    LONGEST_MESSAGE = 50,
    HEADER = 3,
    ROOM = 700,
};

typedef struct {
    int32_t tokens[LONGEST];
    size_t length;
    size_t boundaries[MOST_MESSAGES];
    size_t count;
} Chat;

typedef struct {
    Chat chat;
    JobRequest request;
    size_t most; // The client cancels after so many tokens.
    Answer answer;
} Exchange;

typedef struct {
    Rig *rig;
    Random random;
    Chat chats[CHATS];
    Exchange exchanges[ROUNDS][CHATS];
    Error error; // Of a failure, if it has a code.
    pthread_t thread;
} Client;

static Client clients[CLIENTS];

static void add_tokens(Chat *chat, size_t count, uint64_t seed) {
    invent_tokens(chat->tokens + chat->length, count, seed);
    chat->length += count;
}

static void add_message(Chat *chat, size_t count, uint64_t seed) {
    add_tokens(chat, count, seed);
    chat->boundaries[chat->count++] = chat->length;
}

static void go_back_to(Chat *chat, size_t messages) {
    chat->count = messages;
    chat->length = messages > 0 ? chat->boundaries[messages - 1] : 0;
}

// Leaves the chat with a message to answer.
static void take_turn(Chat *chat, Random *random) {
    uint64_t action = random_below(random, 10);
    bool is_full = chat->length + LONGEST_MESSAGE + HEADER + RIG_MOST_REPLY > LONGEST;
    if (chat->count < 2 || is_full || action == 0) {
        uint64_t system = random_below(random, 2);
        go_back_to(chat, 0);
        add_message(chat, 70 + 60 * system, system);
    } else if (action == 1) {
        go_back_to(chat, chat->count - 1);
        return;
    } else if (action <= 3) {
        go_back_to(chat, 1 + random_below(random, chat->count - 1));
    }
    // Few seeds, so that conversations often begin alike.
    add_message(chat, 1 + random_below(random, LONGEST_MESSAGE), 2 + random_below(random, 4));
}

static void invent_request(Exchange *exchange, Random *random) {
    Chat *chat = &exchange->chat;
    add_tokens(chat, HEADER, 9);
    JobRequest *request = &exchange->request;
    *request = rig_request(chat->tokens, chat->length, 1 + random_below(random, RIG_MOST_REPLY));
    request->sampling.seed = random_next(random);
    request->choices = random_below(random, 5) == 0 ? RIG_MOST_CHOICES : 1;
    if (random_below(random, 8) > 0) {
        request->boundaries = chat->boundaries;
        request->boundary_count = chat->count;
        request->question_end = chat->boundaries[chat->count - 1];
    }
    exchange->most = random_below(random, 4) == 0 ? random_below(random, 4) : SIZE_MAX;
}

// A template may replay a reply as it was generated, or rewrite it.
static void add_reply(Chat *chat, const Exchange *exchange, Random *random) {
    add_tokens(chat, HEADER, 9);
    size_t count = exchange->answer.counts[0];
    for (size_t i = random_below(random, 3) == 0 ? count / 2 : 0; i < count; i++) {
        chat->tokens[chat->length++] = exchange->answer.tokens[0][i].token;
    }
    chat->boundaries[chat->count++] = chat->length;
}

static Job *submit(Client *client, const JobRequest *request) {
    Error error;
    Job *job;
    while (!(job = engine_submit(client->rig->engine, request, &error))) {
        if (error.code != ERROR_QUEUE_FULL && error.code != ERROR_MEMORY) {
            client->error = error;
            return NULL;
        }
        usleep(200);
    }
    return job;
}

static void run_round(Client *client, Exchange *exchanges) {
    Job *jobs[CHATS];
    for (size_t i = 0; i < CHATS; i++) {
        take_turn(&client->chats[i], &client->random);
        exchanges[i].chat = client->chats[i];
        invent_request(&exchanges[i], &client->random);
        jobs[i] = submit(client, &exchanges[i].request);
    }
    Error no_room; // As a server does for the body of a request.
    budget_free(
        budget_alloc(&client->rig->budget, random_below(&client->random, 64 * KIB), &no_room));
    for (size_t i = 0; i < CHATS; i++) {
        if (jobs[i]) {
            read_answer(jobs[i], exchanges[i].most, &exchanges[i].answer, &client->error);
        }
        add_reply(&client->chats[i], &exchanges[i], &client->random);
    }
}

static void *run_client(void *argument) {
    Client *client = argument;
    for (size_t round = 0; round < ROUNDS; round++) {
        run_round(client, client->exchanges[round]);
    }
    return NULL;
}

static void check_client(const Client *client, Rig *cold) {
    assert_ok(client->error.code == ERROR_NONE, &client->error);
    for (size_t i = 0; i < (size_t)ROUNDS * CHATS; i++) {
        const Exchange *exchange = &client->exchanges[i / CHATS][i % CHATS];
        size_t whole = exchange->request.choices * exchange->request.max_tokens;
        assert_int_equal(exchange->answer.counts[0] + exchange->answer.counts[1],
                         size_min(whole, exchange->most));
        rig_check_answer(cold, &exchange->request, &exchange->answer);
    }
}

static EngineStats interleave(ModelKind kind, RigOptions options, uint64_t seed) {
    Rig rig;
    rig_open(&rig, kind, options);
    for (size_t i = 0; i < CLIENTS; i++) {
        clients[i] = (Client){.rig = &rig, .random = {.seed = random_at(seed, i)}};
        assert_int_equal(pthread_create(&clients[i].thread, NULL, run_client, &clients[i]), 0);
    }
    for (size_t i = 0; i < CLIENTS; i++) {
        pthread_join(clients[i].thread, NULL);
    }
    EngineStats stats = rig_await_idle(&rig);
    rig_close(&rig);
    Rig cold;
    rig_load(&cold, kind, (RigOptions){0});
    for (size_t i = 0; i < CLIENTS; i++) {
        check_client(&clients[i], &cold);
    }
    rig_close(&cold);
    return stats;
}

static uint64_t seed = 1;

static void in_memory(void **state) {
    (void)state;
    for (ModelKind kind = 0; kind < KIND_COUNT; kind++) {
        for (size_t room = ROOM; room <= 3 * (size_t)ROOM; room *= 3) {
            EngineStats stats =
                interleave(kind, (RigOptions){.prefill_size = 48, .room = room}, seed + room);
            print_message("%zu of %zu tokens cached, %zu evictions, %zu pauses\n",
                          (size_t)stats.cached_tokens, (size_t)stats.prompt_tokens,
                          (size_t)stats.evictions, (size_t)stats.pauses);
            assert_true(stats.cached_tokens > 0 && stats.evictions > 0);
        }
    }
}

// The second engine starts with the first one's files, and the cap is too small for them all.
static void on_disk_too(void **state) {
    (void)state;
    for (ModelKind kind = 0; kind < KIND_COUNT; kind++) {
        RigOptions options = {
            .prefill_size = 5,
            .room = ROOM,
            .engine = {.cache_folder = rig_checkpoints[kind].root.text, .cache_size = MIB}};
        EngineStats stats = interleave(kind, options, seed + 1);
        options.prefill_size = 64;
        options.engine.no_memory_cache = true;
        options.engine.parallel = 4;
        stats.disk_hits += interleave(kind, options, seed + 2).disk_hits;
        print_message("%zu reads from disk\n", (size_t)stats.disk_hits);
        assert_true(stats.disk_hits > 0 && stats.disk_bytes <= MIB);
    }
}

// The one argument is another seed.
int main(int count, char **words) {
    seed = count > 1 ? strtoull(words[1], NULL, 10) : seed;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(in_memory),
        cmocka_unit_test(on_disk_too),
    };
    return cmocka_run_group_tests(tests, rig_set_up, rig_tear_down);
}
