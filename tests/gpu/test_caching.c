// The prompt cache with state on the card, and with state on both sides.
#include "gpu/support/side.h"
#include "support/engine_rig.h"
#include "support/unit.h"

enum {
    LENGTH = 80,
    WHOLE_PAGES = 64, // Of those tokens.
};

// Returns how many tokens a new engine found on disk.
static size_t ask_twice(ModelKind kind, const char *device, size_t gpu_layers) {
    int32_t tokens[LENGTH];
    invent_tokens(tokens, LENGTH, 1);
    JobRequest request = rig_request(tokens, LENGTH, 2);
    RigOptions options = {.device = device,
                          .gpu_layers = gpu_layers,
                          .engine.cache_folder = rig_checkpoints[kind].root.text};
    Rig rig;
    rig_open(&rig, kind, options);
    Answer first = rig_ask(&rig, NULL, &request);
    Answer second = rig_ask(&rig, NULL, &request);
    assert_int_equal(second.cached, LENGTH - 1);
    assert_memory_equal(first.tokens, second.tokens, sizeof first.tokens);
    rig_close(&rig);

    options.engine = (EngineOptions){.no_memory_cache = true};
    rig_open(&rig, kind, options);
    Answer cold = rig_ask(&rig, NULL, &request);
    assert_memory_equal(first.tokens, cold.tokens, sizeof first.tokens);
    rig_close(&rig);
    return first.cached;
}

static void each_placement_finds_only_its_own_files(void **state) {
    (void)state;
    for (ModelKind kind = 0; kind < KIND_COUNT; kind++) {
        assert_int_equal(ask_twice(kind, "cpu", 0), 0);
        for (size_t gpu_layers = 1; gpu_layers <= 2; gpu_layers++) {
            assert_int_equal(ask_twice(kind, "cuda", gpu_layers), 0);
            assert_int_equal(ask_twice(kind, "cuda", gpu_layers),
                             kind == KIND_PLAIN ? WHOLE_PAGES : LENGTH - 1);
        }
    }
}

int main(void) {
    gpu_require_card();
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_placement_finds_only_its_own_files)};
    return cmocka_run_group_tests(tests, rig_set_up, rig_tear_down);
}
