// Full-size layers on desktop cards, in random batches. The emulator is too slow for these, so this
// file is the driver: it runs nothing, and only checks that each launch is within the card's
// limits.
#include "backend/cuda/driver.h"
#include "base/checked.h"
#include "base/random.h"
#include "models/placement.h"
#include "support/unit.h"

#define SHARED_SIZE (99 * KIB)
// Of the kernels that have dynamic shared memory too.
#define MOST_STATIC_SIZE (2 * KIB)
#define MOST_BLOCKS_DOWN 65535
#define MOST_ROWS 65536
#define SEQUENCES 128
#define STEPS 30

#define CONFIG(family, sizes)                                                             \
    "{\"model_type\": \"" family "\", \"vocab_size\": 262144, \"num_hidden_layers\": 2, " \
    "\"max_position_embeddings\": 262144, " sizes "}"

static const char *const CONFIGS[] = {
    CONFIG("llama", "\"hidden_size\": 4096, \"intermediate_size\": 14336,"
                    " \"num_attention_heads\": 32, \"num_key_value_heads\": 8"),
    CONFIG("gemma4_text",
           "\"hidden_size\": 2816, \"intermediate_size\": 2112, \"num_attention_heads\": 16,"
           " \"num_key_value_heads\": 2, \"head_dim\": 256, \"global_head_dim\": 512,"
           " \"layer_types\": [\"sliding_attention\", \"full_attention\"],"
           " \"sliding_window\": 1024, \"enable_moe_block\": true, \"num_experts\": 128,"
           " \"top_k_experts\": 8, \"moe_intermediate_size\": 704,"
           " \"hidden_size_per_layer_input\": 0"),
    CONFIG("qwen3_5_text",
           "\"hidden_size\": 5120, \"intermediate_size\": 17408, \"num_attention_heads\": 24,"
           " \"num_key_value_heads\": 4, \"head_dim\": 256,"
           " \"layer_types\": [\"linear_attention\", \"full_attention\"],"
           " \"linear_num_key_heads\": 16, \"linear_num_value_heads\": 48,"
           " \"linear_key_head_dim\": 128, \"linear_value_head_dim\": 128"),
};

static Random draws = {.seed = 1};

static size_t draw_from(const size_t *choices, size_t count) {
    return choices[random_below(&draws, count)];
}

#define DRAW(...) draw_from((size_t[]){__VA_ARGS__}, COUNT_OF(((size_t[]){__VA_ARGS__})))

// NOLINTBEGIN(misc-unused-parameters,readability-non-const-parameter)
#pragma GCC diagnostic ignored "-Wunused-parameter"

bool driver_count_cards(int *count, Error *error) {
    *count = 1;
    return true;
}

// An RTX 3060, 4090 or 5090, with memory enough for any step.
bool driver_describe(int index, Card *card, Error *error) {
    *card = (Card){.capability = 86,
                   .multiprocessors = DRAW(28, 128, 170),
                   .shared_size = SHARED_SIZE,
                   .free_size = 1000 * GIB};
    return true;
}

void driver_launch(Driver *driver, const Launch *first, size_t count) {
    for (const Launch *launch = first; count-- > 0; launch = launch_after(launch)) {
        Grid grid = launch->grid;
        bool has_static =
            launch->kernel < KERNEL_attend_many_64 || launch->kernel > KERNEL_attend_many_codes_512;
        assert_in_range(grid.shared_size, 0, SHARED_SIZE - has_static * MOST_STATIC_SIZE);
        assert_in_range(grid.blocks[0], 1, INT32_MAX);
        assert_in_range(grid.blocks[1], 1, MOST_BLOCKS_DOWN);
        assert_in_range(grid.blocks[2], 1, MOST_BLOCKS_DOWN);
    }
}

// This is how a step says that it needs more than was rehearsed.
void driver_fail(Driver *driver, const char *cause) {
    unit_fail(cause, __FILE__, __LINE__);
}

// Nothing follows these addresses.
void *driver_alloc(Driver *driver, size_t size, Error *error) {
    static uintptr_t end = GIB;
    end += size;
    return (void *)(end - size); // NOLINT(performance-no-int-to-ptr)
}

// clang-format off
Driver *driver_open(Budget *budget, const Card *card, bool overlaps, Error *error) { return (Driver *)budget; }
size_t driver_peek_free(int index) { return 0; }
void *driver_pin(Driver *driver, void *memory, size_t size) { return memory; }
Graph *driver_capture(Driver *driver, const Launch *first, size_t count) { return NULL; }
bool driver_finish(Driver *driver, Error *error) { return true; }
void driver_close(Driver *driver) {}
void driver_free(Driver *driver, void *memory) {}
void driver_unpin(Driver *driver, void *memory) {}
void driver_copy(Driver *driver, Stream stream, void *to, const void *from, size_t size) {}
void driver_zero(Driver *driver, void *memory, size_t size) {}
void driver_replay(Driver *driver, Graph *graph) {}
void driver_free_graph(Driver *driver, Graph *graph) {}
void driver_set_mark(Driver *driver, Stream stream, size_t mark) {}
void driver_follow_mark(Driver *driver, Stream stream, size_t mark) {}
void driver_await_mark(Driver *driver, size_t mark) {}
// clang-format on
// NOLINTEND(misc-unused-parameters,readability-non-const-parameter)

static void take_random_step(Model *model, Sequence *const *sequences) {
    static const int32_t tokens[MOST_ROWS];
    const ModelInfo *info = model_info(model);
    size_t wanted = size_min(DRAW(1, 2, 9, 33, SEQUENCES), info->max_spans);
    size_t longest = DRAW(1, 1, 9, 70, 700, MOST_ROWS);
    size_t rows = info->max_rows;
    size_t outputs = info->max_outputs;
    Span spans[SEQUENCES];
    size_t count = 0;
    for (size_t i = 0; i < wanted; i++) {
        size_t room = size_min(rows, info->context - sequence_length(sequences[i]));
        size_t length = size_min(DRAW(longest, 1 + longest / 3), room);
        spans[count] = (Span){.sequence = sequences[i],
                              .tokens = tokens,
                              .count = length,
                              .outputs = size_min(DRAW(0, 1, 1, 200), size_min(length, outputs))};
        rows -= length;
        outputs -= spans[count].outputs;
        count += length > 0;
    }
    Error error;
    bool ok = count == 0 || model_step(model, spans, count, &error);
    assert_ok(ok, &error);
}

// No weights are loaded.
static Model *place(Budget *budget, const char *text, size_t bits, size_t prefill_size) {
    ModelOptions options = {.device = "cuda",
                            .threads = 1,
                            .prefill_size = prefill_size,
                            .context = DRAW(100, 5000, 262144)};
    Arena arena = {.budget = budget};
    Error error;
    const Json *config = json_parse(&arena, slice_of(text), (JsonOptions){0}, &error);
    assert_ok(config, &error);
    Model *model = model_sketch(budget, NULL, config, bits, &options, &error);
    arena_free(&arena);
    assert_ok(model, &error);
    Plan plan;
    assert_ok(plan_choose(model, &plan, &error), &error);
    assert_ok(plan.fits, &plan.refusal);
    assert_ok(placement_take(model, plan.layout, &error), &error);
    return model;
}

static void try_model(const char *config, size_t bits, size_t prefill_size) {
    Budget budget;
    budget_init(&budget, 2 * GIB);
    Model *model = place(&budget, config, bits, prefill_size);
    Sequence *sequences[SEQUENCES];
    for (size_t i = 0; i < SEQUENCES; i++) {
        Error error;
        KvCoding coding = (KvCoding)DRAW(KV_PLAIN, KV_PLAIN, KV_K8V4, KV_K4V4);
        sequences[i] = sequence_create_coded(model, coding, &error);
        assert_ok(sequences[i], &error);
    }
    for (size_t i = 0; i < STEPS; i++) {
        take_random_step(model, sequences);
    }
    for (size_t i = 0; i < SEQUENCES; i++) {
        sequence_free(sequences[i]);
    }
    model_free(model);
    assert_int_equal(atomic_load(&budget.used), 0);
}

static void test_every_step_fits_the_card_and_its_rehearsal(void **state) {
    (void)state;
    static const size_t widths[] = {0, 3, 4, 6, 8};
    for (size_t i = 0; i < COUNT_OF(CONFIGS); i++) {
        for (size_t j = 0; j < COUNT_OF(widths); j++) {
            try_model(CONFIGS[i], widths[j], DRAW(1, 17, 100, 512));
            try_model(CONFIGS[i], widths[j], DRAW(0, MOST_ROWS));
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_step_fits_the_card_and_its_rehearsal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
