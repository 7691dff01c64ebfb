// Weights in host memory give the CPU back end's bits, whether it computes or the card does.
#include "base/checked.h"
#include "gpu/support/split.h"

// A card of this size uploads 32 KiB at a time, so small matrices go in several pieces.
#define TINY_CARD (4 * MIB)
#define MOST_ROWS ((size_t)200)

#define AFFINE(bits, group, scalar) \
    { ENCODING_AFFINE, SCALAR_##scalar, bits, group }
#define FLOATS(scalar) \
    { ENCODING_FLOAT, SCALAR_##scalar, 0, 0 }
#define MODE(encoding, bits, group) \
    { ENCODING_##encoding, SCALAR_BF16, bits, group }
#define THRICE(format) \
    { format, format, format }
#define COMMON AFFINE(4, 64, BF16)

typedef struct {
    WeightFormat formats[EXPERT_MATRICES];
    size_t width;
    size_t inner;
} Shape;

static const Shape SHAPES[] = {
    {THRICE(COMMON), 576, 192},
    {THRICE(AFFINE(4, 64, F16)), 64, 128},
    {{AFFINE(4, 64, F32), AFFINE(4, 128, BF16), AFFINE(4, 32, F16)}, 128, 96},
    {{AFFINE(2, 64, BF16), AFFINE(3, 32, F16), AFFINE(3, 128, BF16)}, 192, 128},
    {{AFFINE(5, 64, BF16), AFFINE(6, 128, F32), AFFINE(8, 64, BF16)}, 128, 192},
    {{AFFINE(8, 32, F16), COMMON, AFFINE(2, 32, BF16)}, 64, 32},
    {{MODE(MXFP4, 4, 32), MODE(NVFP4, 4, 16), MODE(NVFP4, 4, 16)}, 96, 80},
    {{MODE(MXFP8, 8, 32), FLOATS(F16), MODE(MXFP4, 4, 32)}, 96, 160},
    {{FLOATS(BF16), FLOATS(F32), FLOATS(BF16)}, 37, 67},
    {{COMMON, COMMON, FLOATS(F16)}, 128, 70},
};

// Hands out a resident bank's experts from last to first, in blocks that it then overwrites.
typedef struct {
    ExpertSource source;
    ExpertBank bank;
    uint8_t *passing;
    const uint32_t *needed;
    size_t left;
} Streamer;

enum {
    PASSING_BLOCKS = 3
};

static void request(ExpertSource *source, const ExpertBank *bank, const uint32_t *experts,
                    const uint32_t *uses, size_t count) {
    (void)bank;
    (void)uses;
    ((Streamer *)source)->needed = experts;
    ((Streamer *)source)->left = count;
}

static size_t next(ExpertSource *source, ReadyExpert *ready, size_t most) {
    Streamer *stream = (Streamer *)source;
    size_t size = stream->bank.block_size;
    size_t count = size_min(size_min(most, PASSING_BLOCKS), stream->left);
    memset(stream->passing, 0xFF, PASSING_BLOCKS * size);
    for (size_t i = 0; i < count; i++) {
        uint32_t expert = stream->needed[--stream->left];
        ready[i] = (ReadyExpert){expert, stream->passing + i * size};
        memcpy(ready[i].block, (uint8_t *)stream->bank.blocks + expert * size, size);
    }
    return count;
}

// One side's view of a layer: an MLP, or experts with the MLP between their two operations.
typedef struct {
    GatedMlp mlp;
    Experts experts;
    ExpertSource *source;
    const float *scores;
    Input input;
    Destination mlp_out;
    Destination experts_out;
} Layer;

typedef struct {
    Split split;
    Side *reference;
    Random random;
    Shape shape;
    Layer layer;  // In host memory.
    float *start; // Of the outputs.
    Streamer stream;
} Case;

static void run_layer(Side *side, const void *context) {
    const Layer *layer = context;
    if (layer->experts.chosen) {
        OPERATE(side, route, &layer->experts, layer->source, layer->scores, layer->input.rows);
    }
    OPERATE(side, run_mlp, &layer->mlp, &layer->input, layer->mlp_out);
    if (layer->experts.chosen) {
        OPERATE(side, run_experts, &layer->experts, layer->source, &layer->input,
                layer->experts_out);
    }
}

static Matrix matrix_of(Shape shape, size_t which) {
    bool narrows = which == EXPERT_DOWN;
    return (Matrix){.format = shape.formats[which],
                    .rows = narrows ? shape.width : shape.inner,
                    .columns = narrows ? shape.inner : shape.width,
                    .on_host = true,
                    .rounds_inputs = which != EXPERT_UP};
}

static Matrix draw_matrix(Case *test, size_t which, bool biased, float size) {
    Side *host = test->split.host;
    Matrix matrix = matrix_of(test->shape, which);
    matrix.data = split_alloc_pinned(&test->split, host->backend->matrix_size(&matrix));
    matrix.bias = biased ? side_draw_floats(host, &test->random, matrix.rows, 1) : NULL;
    host_matrix_draw(host, &test->random, &matrix, size);
    return matrix;
}

static void open_case(Case *test, SideKind kind, Shape shape, bool biased, float size) {
    *test = (Case){.split = split_open(kind, NULL, 2, TINY_CARD),
                   .reference = side_open(SIDE_CPU),
                   .random.seed = shape.width + shape.inner,
                   .shape = shape};
    Layer *layer = &test->layer;
    layer->mlp.gate = draw_matrix(test, EXPERT_GATE, biased, 0.1F);
    layer->mlp.up = draw_matrix(test, EXPERT_UP, biased, 0.1F);
    layer->mlp.down = draw_matrix(test, EXPERT_DOWN, biased, size);
    layer->mlp.nonlinearity = biased ? NONLINEAR_GELU : NONLINEAR_SILU;
    size_t count = MOST_ROWS * shape.width;
    layer->input.values = side_draw_floats(test->reference, &test->random, count, 2);
    test->start = side_draw_floats(test->reference, &test->random, count, size);
    layer->mlp_out.accumulate = biased;
    layer->experts_out.accumulate = !biased;
}

// Every third expert is never chosen, and expert 1 always.
static void add_experts(Case *test, size_t count, bool streamed) {
    Side *host = test->split.host;
    Experts *experts = &test->layer.experts;
    *experts = (Experts){.nonlinearity = NONLINEAR_GELU, .chosen = 3, .score_factor = 1};
    experts->expert_scales = streamed ? NULL : side_draw_floats(host, &test->random, count, 2);
    ExpertBank *bank = &experts->bank;
    for (size_t which = 0; which < EXPERT_MATRICES; which++) {
        bank->matrices[which] = matrix_of(test->shape, which);
    }
    host_bank_lay_out(host, bank);
    bank->count = count;
    bank->blocks = split_alloc_pinned(&test->split, count * bank->block_size);
    for (size_t i = 0; i < count * EXPERT_MATRICES; i++) {
        void *block = (uint8_t *)bank->blocks + i / EXPERT_MATRICES * bank->block_size;
        Matrix matrix = expert_matrix(bank, block, i % EXPERT_MATRICES);
        host_matrix_draw(host, &test->random, &matrix, 0.1F);
    }
    float *scores = side_draw_floats(host, &test->random, MOST_ROWS * count, 1);
    for (size_t i = 0; i < MOST_ROWS * count; i++) {
        scores[i] += i % count % 3 == 0 ? -9.0F : i % count == 1 ? 2.0F : 0.0F;
    }
    test->layer.scores = scores;
    if (streamed) {
        void *passing = split_alloc_pinned(&test->split, PASSING_BLOCKS * bank->block_size);
        test->stream = (Streamer){{request, next}, *bank, passing, NULL, 0};
        test->layer.source = &test->stream.source;
        bank->blocks = NULL;
    }
}

static void close_case(Case *test) {
    split_close(&test->split);
    side_close(test->reference);
}

static Layer layer_on(Side *side, const Case *test, size_t rows) {
    Layer layer = test->layer;
    size_t size = rows * test->shape.width * sizeof(float);
    size_t scores_size = layer.experts.bank.count * sizeof(float);
    layer.input.rows = rows;
    layer.input.values = side_upload(side, layer.input.values, size);
    layer.input.norm.weight = side_upload(side, layer.input.norm.weight, size / rows);
    layer.scores = side_upload(side, layer.scores, rows * scores_size);
    layer.experts.expert_scales = side_upload(side, layer.experts.expert_scales, scores_size);
    layer.mlp_out.values = side_upload(side, test->start, size);
    layer.experts_out.values = side_upload(side, test->start, size);
    return layer;
}

// Gives the outputs in host memory.
static Layer run_rows(Side *side, Case *test, size_t rows) {
    Layer layer = layer_on(side, test, rows);
    if (side == test->split.card && !side->rehearsed) {
        side_rehearse(side, run_layer, &layer);
        split_reserve(&test->split);
    }
    side_run(side, run_layer, &layer);
    size_t size = rows * test->shape.width * sizeof(float);
    layer.mlp_out.values = side_download(side, layer.mlp_out.values, size);
    layer.experts_out.values = side_download(side, layer.experts_out.values, size);
    return layer;
}

// The first count is the largest.
static void check_rows(Case *test, Side *expected_side, const size_t *counts, size_t count) {
    Layer expected = run_rows(expected_side, test, counts[0]);
    for (size_t i = 0; i < count; i++) {
        Layer actual = run_rows(test->split.card, test, counts[i]);
        size_t values = counts[i] * test->shape.width;
        assert_near(actual.mlp_out.values, expected.mlp_out.values, values, 0);
        assert_same_bits(actual.mlp_out.values, expected.mlp_out.values, values);
        assert_same_bits(actual.experts_out.values, expected.experts_out.values, values);
    }
}

static void mlps_of_every_format_give_the_cpus_bits(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT_OF(SHAPES); i++) {
        Case test;
        open_case(&test, i % 2 ? SIDE_GPU : SIDE_GPU_GENERAL, SHAPES[i], i % 3 != 1, 0.1F);
        size_t counts[] = {i == 0 ? MOST_ROWS : 70, 17, 16, 1};
        check_rows(&test, test.reference, counts, COUNT_OF(counts));
        close_case(&test);
    }
}

static void check_experts(Shape shape, size_t count, bool streamed) {
    Case test;
    open_case(&test, SIDE_GPU, shape, streamed, 0.1F);
    add_experts(&test, count, streamed);
    size_t counts[] = {140, 4 * count + 1, 4 * count, 1, 1, 1};
    check_rows(&test, test.reference, counts, COUNT_OF(counts));
    close_case(&test);
}

static void experts_give_the_cpus_bits_resident_or_streamed(void **state) {
    (void)state;
    for (int streamed = 0; streamed < 2; streamed++) {
        check_experts((Shape){THRICE(COMMON), 64, 64}, 23, streamed);
        check_experts((Shape){THRICE(COMMON), 128, 192}, 6, streamed);
        check_experts(SHAPES[streamed ? 6 : 8], 5, streamed);
    }
}

// The norm is the card's, so the CPU back end alone has other bits.
static void a_normed_input_gives_the_same_bits_in_any_batch(void **state) {
    (void)state;
    Case test;
    open_case(&test, SIDE_GPU, SHAPES[1], false, 0.1F);
    add_experts(&test, 5, false);
    float *weight = side_draw_floats(test.reference, &test.random, test.shape.width, 2);
    test.layer.input.norm = (Norm){weight, 1e-6F};
    size_t counts[] = {40, 18, 3};
    check_rows(&test, test.split.card, counts, COUNT_OF(counts));
    // An activation's code may round the other way, which is 1/127 of its block's largest.
    assert_near(run_rows(test.split.card, &test, 3).mlp_out.values,
                run_rows(test.reference, &test, 3).mlp_out.values, 3 * test.shape.width, 0.02);
    close_case(&test);
}

static void denormals_are_flushed_as_on_the_cpu(void **state) {
    (void)state;
    Shape shapes[] = {{THRICE(COMMON), 64, 128}, SHAPES[7], SHAPES[8]};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        Case test;
        open_case(&test, SIDE_GPU, shapes[i], false, 0x1p-123F);
        test.layer.mlp_out.accumulate = true;
        size_t counts[] = {20, 5};
        check_rows(&test, test.reference, counts, COUNT_OF(counts));
        close_case(&test);
    }
}

static size_t cpu_mlps;
static Operations real_operations;

static void count_mlp(Backend *backend, const GatedMlp *mlp, const Input *input, Destination out) {
    cpu_mlps++;
    real_operations.run_mlp(backend, mlp, input, out);
}

typedef struct {
    GatedMlp mlps[6];
    Input input;
} Chain;

// Each adds to its own input.
static void run_chain(Side *side, const void *context) {
    const Chain *chain = context;
    for (size_t i = 0; i < COUNT_OF(chain->mlps); i++) {
        OPERATE(side, run_mlp, &chain->mlps[i], &chain->input,
                (Destination){(float *)chain->input.values, true});
    }
}

static const float *chain_result(Side *side, Chain chain, size_t rows) {
    size_t size = rows * chain.mlps[0].down.rows * sizeof(float);
    chain.input = (Input){.values = side_upload(side, chain.input.values, size), .rows = rows};
    side_run(side, run_chain, &chain);
    return side_download(side, chain.input.values, size);
}

static void the_card_takes_some_mlps_of_a_few_rows_and_all_of_many(void **state) {
    (void)state;
    Case test;
    open_case(&test, SIDE_GPU, (Shape){THRICE(COMMON), 128, 256}, false, 0.1F);
    Chain chain = {.input = {.values = test.layer.input.values, .rows = 20}};
    for (size_t i = 0; i < COUNT_OF(chain.mlps); i++) {
        chain.mlps[i].gate = draw_matrix(&test, EXPERT_GATE, false, 0.02F);
        chain.mlps[i].up = draw_matrix(&test, EXPERT_UP, true, 0.02F);
        chain.mlps[i].down = draw_matrix(&test, EXPERT_DOWN, false, 0.02F);
    }
    side_rehearse(test.split.card, run_chain, &chain);
    split_reserve(&test.split);
    real_operations = *test.split.host->operations;
    Operations counting = real_operations;
    counting.run_mlp = count_mlp;
    test.split.host->backend->operations = &counting;

    const float *expected = chain_result(test.reference, chain, 20);
    assert_same_bits(chain_result(test.split.card, chain, 20), expected, 20 * test.shape.width);
    assert_int_equal(cpu_mlps, 0);
    for (size_t rows = 1; rows <= 4; rows++) {
        assert_same_bits(chain_result(test.split.card, chain, rows), expected,
                         rows * test.shape.width);
    }
    // However long the uploads take, the first is always tried.
    assert_in_range(cpu_mlps, 2 * COUNT_OF(chain.mlps), 4 * COUNT_OF(chain.mlps) - 1);
    close_case(&test);
}

typedef struct {
    Matrix table;
    const Row *rows;
    size_t count;
    float *outs[2];
} Lookups;

static void embed_twice(Side *side, const void *context) {
    const Lookups *lookups = context;
    OPERATE(side, embed, &lookups->table, lookups->rows, lookups->count, 3, lookups->outs[0]);
    OPERATE(side, embed, &lookups->table, lookups->rows, lookups->count, 5, lookups->outs[1]);
}

static void embeddings_are_the_cpus(void **state) {
    (void)state;
    Case test;
    open_case(&test, SIDE_GPU, SHAPES[1], false, 0.1F);
    Lookups expected = {.table = test.layer.mlp.gate, .count = 1100};
    Row *rows = side_alloc_host(test.reference, expected.count * sizeof *rows);
    for (size_t i = 0; i < expected.count; i++) {
        rows[i].token = (int32_t)random_below(&test.random, expected.table.rows);
    }
    expected.rows = rows;
    Lookups actual = expected;
    size_t values = expected.count * expected.table.columns;
    for (size_t i = 0; i < 2; i++) {
        expected.outs[i] = side_alloc(test.reference, values * sizeof(float));
        actual.outs[i] = side_alloc(test.split.card, values * sizeof(float));
    }
    side_run(test.reference, embed_twice, &expected);
    side_run(test.split.card, embed_twice, &actual);
    for (size_t i = 0; i < 2; i++) {
        assert_same_bits(side_download(test.split.card, actual.outs[i], values * sizeof(float)),
                         expected.outs[i], values);
    }
    close_case(&test);
}

int main(void) {
    gpu_require_card();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(mlps_of_every_format_give_the_cpus_bits),
        cmocka_unit_test(experts_give_the_cpus_bits_resident_or_streamed),
        cmocka_unit_test(a_normed_input_gives_the_same_bits_in_any_batch),
        cmocka_unit_test(denormals_are_flushed_as_on_the_cpu),
        cmocka_unit_test(the_card_takes_some_mlps_of_a_few_rows_and_all_of_many),
        cmocka_unit_test(embeddings_are_the_cpus),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
