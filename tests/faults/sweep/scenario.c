#include "scenario.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/checked.h"
#include "client.h"
#include "convert/synth.h"
#include "injection.h"
#include "server/listener.h"
#include "server/server.h"
#include "support/samples.h"

#define MEMORY_LIMIT (256 * MIB)
#define HANG_SECONDS 120
#define MOST_DESCRIPTORS 64

// A pool counts the program's own code for good, which would look like a leak.
// NOLINTBEGIN(bugprone-reserved-identifier): the linker's name.
size_t __wrap_system_program_size(void);

size_t __wrap_system_program_size(void) {
    return 0;
}
// NOLINTEND(bugprone-reserved-identifier)

static void complain(Stage *stage, const char *fault, const char *detail) {
    fprintf(stderr, "FAULT: %s: %.2000s\n", fault, detail);
    stage->has_fault = true;
}

static size_t count_descriptors(void) {
    size_t count = 0;
    for (int descriptor = 0; descriptor < MOST_DESCRIPTORS; descriptor++) {
        count += fcntl(descriptor, F_GETFD) >= 0;
    }
    return count;
}

static AssistantOptions assistant_options(const Stage *stage) {
    const Scenario *scenario = stage->scenario;
    const char *folder = stage->checkpoint.folder.text;
    size_t threads = scenario->drafts ? 2 : 1;
    return (AssistantOptions){
        .name = folder,
        .model = {.threads = scenario->asks_system ? 0 : threads,
                  .device = "cpu",
                  .prefill_size = 64,
                  .stream_experts = scenario->streams_experts,
                  .towers[MEDIA_IMAGE] = scenario->sees ? TOWER_REQUIRED : TOWER_UNWANTED,
                  .towers[MEDIA_AUDIO] = scenario->hears ? TOWER_REQUIRED : TOWER_UNWANTED,
                  .image_tokens = 4},
        .engine = {.parallel = 2,
                   .cache_folder = scenario->caches_on_disk ? stage->cache.text : NULL,
                   .always_drafts = scenario->drafts || scenario->has_head},
        .drafts = {.model = scenario->drafts ? folder : NULL,
                   .mtp = scenario->has_head,
                   .mtp_model = scenario->has_head ? stage->head.text : NULL},
    };
}

static void ask(Stage *stage, const char *url, bool may_fail) {
    Answer answer = {.body.budget = &stage->budget, .gist.budget = &stage->budget};
    client_post(url, stage->request, &answer);
    const char *body = buffer_slice(&answer.body).bytes;
    if (stage->is_rehearsal && stage->expected.length == 0) {
        buffer_append(&stage->expected, answer.gist.bytes, answer.gist.length);
    } else if (stage->is_rehearsal && !answer.was_cached) {
        complain(stage, "the disk cache was not read", body);
    }
    if (answer.kind == ANSWER_BAD) {
        complain(stage, "the answer is malformed or blames the request", body);
    } else if (answer.kind == ANSWER_FAILED && !(may_fail && injection_victim())) {
        complain(stage, "a request failed with no cause", body);
    } else if (answer.kind == ANSWER_WHOLE &&
               !slice_equal(buffer_slice(&answer.gist), buffer_slice(&stage->expected))) {
        complain(stage, "the answer is wrong", body);
    }
    answer_free(&answer);
}

static void play_client(Stage *stage, const Listener *listener, bool may_fail) {
    char url[sizeof listener->url + 64];
    snprintf(url, sizeof url, "%s%s", listener->url, stage->scenario->route);
    injection_spare_thread(true);
    ask(stage, url, may_fail);
    if (may_fail && injection_victim()) {
        ask(stage, url, false);
    }
    injection_spare_thread(false);
}

static bool serve(Stage *stage, ModelPool *pool, size_t number, Error *error) {
    Listener listener;
    if (!listener_open(&listener, "127.0.0.1", 0, error)) {
        return false;
    }
    ServerOptions options = {.pool = pool, .socket = listener.socket, .idle_seconds = HANG_SECONDS};
    Server *server = server_start(&options, error);
    if (server) {
        if (stage->scenario->spares_loading) {
            injection_arm(number);
        }
        play_client(stage, &listener, !injection_victim());
        server_stop(server);
    }
    listener_close(&listener);
    return server != NULL;
}

static void live(Stage *stage, size_t number) {
    bool may_fail = !stage->scenario->spares_loading && !injection_victim();
    Budget budget;
    budget_init(&budget,
                stage->scenario->asks_system ? assistant_default_memory_limit() : MEMORY_LIMIT);
    Error error = {0};
    ModelPool *pool =
        pool_open(&(PoolOptions){assistant_options(stage), .budget = &budget}, &error);
    if (!pool || !serve(stage, pool, number, &error)) {
        bool is_true_cause = error.code == ERROR_MEMORY || error.code == ERROR_IO;
        if (!may_fail || !injection_victim() || !is_true_cause || !*error.message) {
            complain(stage, "starting failed for the wrong reason", error.message);
        }
    }
    if (pool) {
        pool_close(pool);
    }
    if (atomic_load(&budget.used) != 0) {
        complain(stage, "a leak", "of the budget");
    }
}

bool stage_play(Stage *stage, size_t number) {
    size_t descriptors = count_descriptors();
    stage->has_fault = false;
    alarm(HANG_SECONDS);
    if (!stage->scenario->spares_loading) {
        injection_arm(number);
    }
    live(stage, number);
    if (stage->scenario->caches_on_disk) {
        live(stage, number);
    }
    size_t call_count = injection_disarm();
    stage->call_count = stage->is_rehearsal ? call_count : stage->call_count;
    Error ignored;
    folder_remove(stage->cache.text, &(uint64_t){0}, &ignored);
    if (count_descriptors() != descriptors) {
        complain(stage, "a leak", "of a descriptor");
    }
    if (stage->has_fault) {
        injection_print_stack();
    }
    return !stage->has_fault;
}

static bool write_head(Stage *stage, Error *error) {
    SynthOptions synth = {.type = SCALAR_BF16, .seed = 1};
    OutputOptions output = {
        .budget = &stage->budget, .folder = stage->head.text, .head_alone = true};
    return path_format(&stage->head, error, "%s/head", stage->checkpoint.root.text) &&
           synth_checkpoint(stage->checkpoint.folder.text, &synth, &output, error);
}

bool stage_open(Stage *stage, const Scenario *scenario) {
    Error error;
    *stage = (Stage){.scenario = scenario, .is_rehearsal = true};
    budget_init(&stage->budget, GIB);
    stage->arena.budget = &stage->budget;
    stage->expected.budget = &stage->budget;
    stage->request = sample_read(&stage->arena, scenario->request);
    sample_create_checkpoint(&stage->checkpoint, scenario->config);
    if (!path_format(&stage->cache, &error, "%s/cache", stage->checkpoint.root.text) ||
        (scenario->has_head && !write_head(stage, &error))) {
        complain(stage, "cannot set the scene", error.message);
        return false;
    }
    bool ok = stage_play(stage, SIZE_MAX) && stage->expected.length > 0;
    stage->is_rehearsal = false;
    return ok;
}

void stage_close(Stage *stage) {
    tiny_checkpoint_remove(&stage->checkpoint);
    buffer_free(&stage->expected);
    arena_free(&stage->arena);
}
