// apus_sweep                    fails a seeded sample of each scenario's calls, one at a time.
// apus_sweep --all [NAME [N]]   fails every call in turn: of one scenario, and from the Nth on.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/random.h"
#include "injection.h"
#include "scenario.h"

#define SAMPLE_SIZE 24
#define SEED 1
#define TOWER "samples/tower.json"
#define COMPLETION "samples/completions.json", "/v1/completions"

static const Scenario scenarios[] = {
    {"chat", TOWER, "samples/chat.json", "/v1/chat/completions", .sees = true},
    {"messages", TOWER, "samples/messages.json", "/v1/messages", true, .sees = true},
    {"responses", TOWER, "samples/responses.json", "/v1/responses", true, .sees = true},
    {"audio", "samples/audio_tower.json", "samples/audio_chat.json", "/v1/chat/completions",
     .hears = true},
    {"defaults", "samples/dense.json", COMPLETION, .asks_system = true},
    {"drafter", "samples/dense.json", COMPLETION, .drafts = true},
    {"head", "samples/mixture.json", COMPLETION, .has_head = true},
    {"experts", "samples/mixture.json", COMPLETION, .streams_experts = true},
    {"disk", "samples/mixture.json", COMPLETION, .caches_on_disk = true},
};

// The number comes first, so that a crash shows it too.
static bool play(Stage *stage, size_t number) {
    fprintf(stderr, "%s %zu of %zu\n", stage->scenario->name, number, stage->call_count);
    return stage_play(stage, number);
}

static size_t play_all(Stage *stage, size_t first) {
    size_t faults = 0;
    for (size_t number = first; number < stage->call_count || injection_victim(); number++) {
        faults += !play(stage, number);
    }
    return faults;
}

static size_t play_sample(Stage *stage) {
    size_t faults = 0;
    for (size_t i = 0; i < SAMPLE_SIZE; i++) {
        faults += !play(stage, random_at(SEED, i) % stage->call_count);
    }
    return faults;
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's name. The program's objects have a main.
int __wrap_main(int argc, char **argv);

int __wrap_main(int argc, char **argv) {
    bool is_whole = argc > 1 && strcmp(argv[1], "--all") == 0;
    size_t first = argc > 3 ? strtoul(argv[3], NULL, 10) : 0;
    size_t played = 0;
    size_t faults = 0;
    signal(SIGPIPE, SIG_IGN);
    for (size_t i = 0; (argc == 1 || is_whole) && i < COUNT_OF(scenarios); i++) {
        if (argc > 2 && strcmp(argv[2], scenarios[i].name) != 0) {
            continue;
        }
        Stage stage;
        if (stage_open(&stage, &scenarios[i])) {
            faults += is_whole ? play_all(&stage, first) : play_sample(&stage);
        } else {
            faults++;
        }
        stage_close(&stage);
        played++;
    }
    if (played == 0) {
        fputs("usage: apus_sweep [--all [SCENARIO [FIRST]]]\n", stderr);
        return EXIT_FAILURE;
    }
    fprintf(stderr, "%zu faults\n", faults);
    return faults == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
// NOLINTEND(bugprone-reserved-identifier)
