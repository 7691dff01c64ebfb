// The delta rule, against the portable CPU back end, and against itself in other batches.
#include "base/checked.h"
#include "gpu/support/side.h"

#define SEQUENCES ((size_t)4)
#define EPSILON 1e-6F
// A result is below 1 before its norm, and either side's is some 2^-24 off. The norm multiplies
// that by at most 1 / sqrt(EPSILON), and then the weight and the gate by less than 1.5.
#define TOLERANCE 1e-4

// Between them: several tiles, every remainder of a group, and a run too short to scan.
static const size_t LENGTHS[SEQUENCES] = {75, 1, 32, 14};
#define TOKENS ((size_t)122)

typedef enum {
    INPUTS_PLAIN,
    // Gates that are fully open or shut, keys that repeat, and rows of zeros.
    INPUTS_EXTREME,
} InputKind;

// A layer, and the inputs of all sequences, one after another, on the host.
typedef struct {
    Side *side;
    DeltaRule rule;
    size_t state_size;
    size_t widths[4];
    float *inputs[4]; // In the order of DeltaInputs.
} Layer;

enum {
    MIXED,
    GATES,
    STEPS,
    STRENGTHS,
    INPUT_COUNT,
};

static float *upload_drawn(Side *side, Random *random, size_t count, float size) {
    return side_upload(side, side_draw_floats(side, random, count, size), count * sizeof(float));
}

static void repeat_and_clear_rows(float *mixed, size_t channels) {
    for (size_t token = 20; token < 40; token++) {
        memcpy(mixed + token * channels, mixed + (token - 1) * channels, channels * sizeof *mixed);
    }
    memset(mixed + 50 * channels, 0, 9 * channels * sizeof *mixed);
}

// Every side draws the same numbers.
static Layer open_layer(SideKind kind, DeltaShape shape, InputKind inputs) {
    Side *side = side_open(kind);
    Random random = {.seed = delta_channels(shape)};
    size_t heads = shape.value_heads;
    Layer layer = {.side = side,
                   .rule.shape = shape,
                   .state_size = side->backend->delta_state_size(shape),
                   .widths = {delta_channels(shape), heads * shape.value_size, heads, heads}};
    layer.rule.convolution = upload_drawn(side, &random, shape.taps * layer.widths[MIXED], 0.7F);
    layer.rule.log_rates = upload_drawn(side, &random, heads, 3);
    layer.rule.step_biases = upload_drawn(side, &random, heads, 3);
    layer.rule.norm = (Norm){upload_drawn(side, &random, shape.value_size, 1), EPSILON};
    for (size_t i = 0; i < INPUT_COUNT; i++) {
        float size = inputs == INPUTS_EXTREME && i >= STEPS ? 100 : 1.5F;
        layer.inputs[i] = side_draw_floats(side, &random, TOKENS * layer.widths[i], size);
    }
    if (inputs == INPUTS_EXTREME) {
        repeat_and_clear_rows(layer.inputs[MIXED], layer.widths[MIXED]);
    }
    return layer;
}

typedef struct {
    const Layer *layer;
    Row rows[TOKENS];
    DeltaInputs inputs;
    float *out;
} Batch;

static void run_batch(Side *side, const void *context) {
    const Batch *batch = context;
    OPERATE(side, run_delta_rule, &batch->layer->rule, &batch->inputs, batch->out);
}

// A row's token is its place among the layer's inputs.
static const float *upload_rows(const Batch *batch, size_t input) {
    const Layer *layer = batch->layer;
    size_t width = layer->widths[input];
    size_t size = batch->inputs.row_count * width * sizeof(float);
    float *rows = side_alloc_host(layer->side, size);
    for (size_t i = 0; i < batch->inputs.row_count; i++) {
        memcpy(rows + i * width, layer->inputs[input] + (size_t)batch->rows[i].token * width,
               width * sizeof *rows);
    }
    return side_upload(layer->side, rows, size);
}

static void run_and_collect(Batch *batch, float *results) {
    const Layer *layer = batch->layer;
    size_t width = layer->widths[GATES];
    size_t size = batch->inputs.row_count * width * sizeof(float);
    batch->inputs.rows = batch->rows;
    batch->inputs.page_offset = layer->state_size;
    batch->inputs.mixed = upload_rows(batch, MIXED);
    batch->inputs.gates = upload_rows(batch, GATES);
    batch->inputs.steps = upload_rows(batch, STEPS);
    batch->inputs.strengths = upload_rows(batch, STRENGTHS);
    batch->out = side_alloc(layer->side, size);
    side_run(layer->side, run_batch, batch);
    const float *out = side_download(layer->side, batch->out, size);
    for (size_t i = 0; i < batch->inputs.row_count; i++) {
        memcpy(results + (size_t)batch->rows[i].token * width, out + i * width,
               width * sizeof *out);
    }
}

// The layer is the second of three in a page.
static void assert_neighbours_untouched(const Layer *layer, const void *page) {
    size_t size = layer->state_size;
    const uint8_t *bytes = side_download(layer->side, page, 3 * size);
    const void *zeros = side_alloc_host(layer->side, size);
    assert_true(memcmp(bytes, zeros, size) == 0);
    assert_true(memcmp(bytes + 2 * size, zeros, size) == 0);
}

// Each step takes up to `most` rows of each sequence, or all of them if there is no `random`.
static float *run_sequences(const Layer *layer, Random *random, size_t most) {
    float *results = side_alloc_host(layer->side, TOKENS * layer->widths[GATES] * sizeof *results);
    void *pages[SEQUENCES];
    for (size_t i = 0; i < SEQUENCES; i++) {
        pages[i] = side_alloc(layer->side, 3 * layer->state_size);
    }
    size_t done[SEQUENCES] = {0};
    for (size_t left = TOKENS; left > 0;) {
        Batch batch = {.layer = layer};
        for (size_t i = 0, start = 0; i < SEQUENCES; start += LENGTHS[i++]) {
            size_t count = random ? random_below(random, most + 1) : LENGTHS[i];
            for (size_t end = size_min(done[i] + count, LENGTHS[i]); done[i] < end; done[i]++) {
                batch.rows[batch.inputs.row_count++] = (Row){.token = (int32_t)(start + done[i]),
                                                             .sequence = (uint32_t)i,
                                                             .slot = (uint32_t)done[i],
                                                             .pages[STATE_RECURRENT] = &pages[i]};
            }
        }
        if (batch.inputs.row_count > 0) {
            run_and_collect(&batch, results);
        }
        left -= batch.inputs.row_count;
    }
    assert_neighbours_untouched(layer, pages[0]);
    return results;
}

static void check(SideKind kind, DeltaShape shape, InputKind inputs) {
    static const size_t MOST_ROWS[] = {1, 7, 40};
    Layer cpu = open_layer(SIDE_CPU, shape, inputs);
    Layer gpu = open_layer(kind, shape, inputs);
    size_t count = TOKENS * gpu.widths[GATES];
    const float *whole = run_sequences(&gpu, NULL, 0);
    assert_near(whole, run_sequences(&cpu, NULL, 0), count, TOLERANCE);
    Random random = {.seed = count};
    for (size_t i = 0; i < sizeof MOST_ROWS / sizeof *MOST_ROWS; i++) {
        assert_same_bits(run_sequences(&gpu, &random, MOST_ROWS[i]), whole, count);
    }
    side_close(gpu.side);
    side_close(cpu.side);
}

static DeltaShape usual_shape(size_t key_heads, size_t value_heads) {
    return (DeltaShape){key_heads, value_heads, .key_size = 128, .value_size = 128, .taps = 4};
}

static void usual_heads_match_the_cpu_whatever_the_batch(void **state) {
    (void)state;
    check(SIDE_GPU, usual_shape(2, 2), INPUTS_PLAIN);
    check(SIDE_GPU, usual_shape(2, 4), INPUTS_PLAIN);
    check(SIDE_GPU_GENERAL, usual_shape(1, 9), INPUTS_PLAIN);
    if (!gpu_is_slow()) {
        check(SIDE_GPU, usual_shape(16, 32), INPUTS_PLAIN);
        check(SIDE_GPU, usual_shape(16, 48), INPUTS_EXTREME);
        check(SIDE_GPU, usual_shape(16, 64), INPUTS_PLAIN);
    }
}

static void other_heads_match_the_cpu_whatever_the_batch(void **state) {
    (void)state;
    check(SIDE_GPU, (DeltaShape){2, 6, .key_size = 7, .value_size = 33, .taps = 3}, INPUTS_PLAIN);
    check(SIDE_GPU, (DeltaShape){1, 1, .key_size = 1, .value_size = 1024, .taps = 1}, INPUTS_PLAIN);
    check(SIDE_GPU, (DeltaShape){1, 2, .key_size = 1024, .value_size = 2, .taps = DELTA_MAX_TAPS},
          INPUTS_PLAIN);
}

static void extreme_inputs_match_too(void **state) {
    (void)state;
    check(SIDE_GPU, usual_shape(1, 3), INPUTS_EXTREME);
    check(SIDE_GPU, (DeltaShape){1, 2, .key_size = 16, .value_size = 8, .taps = 4}, INPUTS_EXTREME);
}

int main(void) {
    gpu_require_card();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(usual_heads_match_the_cpu_whatever_the_batch),
        cmocka_unit_test(other_heads_match_the_cpu_whatever_the_batch),
        cmocka_unit_test(extreme_inputs_match_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
