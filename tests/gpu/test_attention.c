// Rotation, the KV cache and attention: against the portable CPU back end, and the same bits
// however the rows are cut into steps.
#include <float.h>
#include <math.h>

#include "backend/cuda/device.h"
#include "base/checked.h"
#include "gpu/support/side.h"

#define SEQUENCES ((size_t)3)
#define MOST_ROWS ((size_t)4096)
// Scores have about this deviation, so a few keys decide each result however many there are.
#define SHARPNESS 4.0F
#define F16_UNIT 0x1p-11

typedef struct {
    size_t heads;
    size_t kv_heads;
    size_t size;
    size_t pairs;
    size_t window;
    size_t past; // Slots of the first sequence that are only stored. The others have fewer.
    size_t rows; // Of each sequence, after those.
    bool gated;
    bool bare;        // Has no norms.
    bool two_way;     // The rows all see each other.
    bool exact;       // F32 keys and values.
    float swell;      // Unless 0, multiplies queries and values, and divides the scale.
    bool ends_in_nan; // In one column of the last row's key and value.
    KvCoding coding;
} Case;

// Consecutive slots of a sequence.
typedef struct {
    size_t sequence;
    size_t first;
    size_t count;
} Piece;

// A case on one side.
typedef struct {
    Case shape;
    Side *side;
    void **pages[SEQUENCES];
    Rotary rotary;
    KvAccess cache;
    Heads keys;
    Heads values;
    Queries queries;
    float *out;
    float *staged;
    float *results; // [sequences][rows][heads][size], on the host.
    // The step.
    Row rows[MOST_ROWS];
    size_t row_count;
    Row outputs[MOST_ROWS];
    size_t output_count;
} Scene;

static size_t past_of(const Case *shape, size_t sequence) {
    return sequence == 0 ? shape->past : size_min(shape->past, 200) / (sequence * sequence + 1);
}

static size_t row_size(const Case *shape) {
    return shape->heads * shape->size;
}

static size_t result_count(const Case *shape) {
    return SEQUENCES * shape->rows * row_size(shape);
}

static Norm draw_norm(Scene *scene, uint64_t seed) {
    size_t size = scene->shape.size;
    float *weights = side_draw_floats(scene->side, &(Random){.seed = seed}, size, 0.25F);
    for (size_t i = 0; i < size; i++) {
        weights[i] += 1;
    }
    Norm norm = {side_upload(scene->side, weights, size * sizeof *weights), 1e-6F};
    return scene->shape.bare ? (Norm){0} : norm;
}

static Rotary make_rotary(Side *side, size_t pairs, size_t rows) {
    float *frequencies = side_alloc_host(side, pairs * sizeof(float));
    for (size_t i = 0; i < pairs; i++) {
        frequencies[i] = powf(1e6F, -(float)i / (float)pairs);
    }
    return (Rotary){frequencies, pairs,
                    .turns = side_alloc(side, rows * 2 * pairs * sizeof(float))};
}

// The layer is a page's second, and slots hold NaN until they are stored.
static void make_pages(Scene *scene) {
    Side *side = scene->side;
    size_t layer_size = side->backend->kv_page_size(scene->cache.format);
    scene->cache.page_offset = layer_size;
    void *garbage = memset(side_alloc_host(side, 2 * layer_size), 0xFF, 2 * layer_size);
    for (size_t sequence = 0; sequence < SEQUENCES; sequence++) {
        size_t length = past_of(&scene->shape, sequence) + scene->shape.rows;
        size_t count = size_div_up(length, KV_PAGE_TOKENS);
        scene->pages[sequence] = side_alloc_host(side, count * sizeof(void *));
        for (size_t page = 0; page < count; page++) {
            scene->pages[sequence][page] = side_upload(side, garbage, 2 * layer_size);
        }
    }
}

static void run_operations(Side *side, const void *context) {
    const Scene *scene = context;
    KvAccess cache = scene->cache;
    cache.rows = scene->rows;
    cache.row_count = scene->row_count;
    OPERATE(side, prepare_rotary, cache.rotary, cache.rows, cache.row_count);
    OPERATE(side, store_kv, &cache, scene->keys, scene->values);
    if (scene->output_count == 0) {
        return;
    }
    if (scene->output_count < scene->row_count) {
        cache.rows = scene->outputs;
        cache.row_count = scene->output_count;
        OPERATE(side, prepare_rotary, cache.rotary, cache.rows, cache.row_count);
    }
    OPERATE(side, attend, &cache, &scene->queries, scene->out);
}

static void rehearse(Scene *scene, size_t rows) {
    uint32_t last = (uint32_t)(scene->shape.past + scene->shape.rows - 1);
    for (size_t i = 0; i < rows; i++) {
        scene->rows[i] = (Row){.slot = last, .last_visible = last, .coding = scene->shape.coding};
    }
    scene->row_count = rows;
    scene->output_count = rows;
    side_rehearse(scene->side, run_operations, scene);
}

static Scene *open_scene(SideKind kind, Case shape) {
    Side *side = side_open(kind);
    Scene *scene = side_alloc_host(side, sizeof *scene);
    size_t rows = size_min(MOST_ROWS, size_max(shape.past, SEQUENCES * shape.rows));
    size_t kv_size = rows * shape.kv_heads * shape.size * sizeof(float);
    size_t out_size = result_count(&shape) * sizeof(float);
    // Without norms, the columns of queries and keys have a variance of a third.
    float scale = SHARPNESS / sqrtf((float)shape.size) * (shape.bare ? 3.0F : 1.0F);
    scene->shape = shape;
    scene->side = side;
    scene->rotary = make_rotary(side, shape.pairs, rows);
    scene->cache = (KvAccess){.rotary = &scene->rotary,
                              .kind = shape.window ? STATE_WINDOW : STATE_FULL,
                              .window = shape.window,
                              .format = {shape.exact ? SCALAR_F32 : SCALAR_F16, shape.kv_heads,
                                         shape.size, shape.coding}};
    scene->keys = (Heads){side_alloc(side, kv_size), draw_norm(scene, 1)};
    scene->values = (Heads){side_alloc(side, kv_size), {.epsilon = shape.bare ? 0 : 1e-6F}};
    scene->queries = (Queries){{side_alloc(side, 2 * out_size), draw_norm(scene, 2)},
                               shape.heads,
                               shape.swell > 0 ? scale / shape.swell : scale,
                               shape.gated};
    scene->out = side_alloc(side, out_size);
    scene->staged = side_alloc_host(side, size_max(kv_size, 2 * out_size));
    scene->results = side_alloc_host(side, out_size);
    if (kind == SIDE_GPU_GENERAL) {
        // The workspace is then small, and partial results come in waves.
        cuda_of(side->backend)->options.limits =
            (StepLimits){rows, SEQUENCES, shape.past + shape.rows};
    }
    make_pages(scene);
    rehearse(scene, rows);
    return scene;
}

typedef enum {
    INPUT_KEYS,
    INPUT_VALUES,
    INPUT_QUERIES,
} InputName;

// A row's inputs depend only on its sequence, which is its token, and on its slot.
static void upload_inputs(Scene *scene, InputName name, const float *to) {
    const Case *shape = &scene->shape;
    bool queries = name == INPUT_QUERIES;
    const Row *rows = queries ? scene->outputs : scene->rows;
    size_t count = queries ? scene->output_count : scene->row_count;
    size_t width = shape->size * (queries ? shape->heads << shape->gated : shape->kv_heads);
    float size = shape->swell > 0 && name != INPUT_KEYS ? shape->swell : 1;
    for (size_t row = 0; row < count; row++) {
        size_t sequence = (size_t)rows[row].token;
        Random random = {.seed = (rows[row].slot * SEQUENCES + sequence) * 4 + name};
        for (size_t i = 0; i < width; i++) {
            scene->staged[row * width + i] = random_signed(&random) * size;
        }
        if (shape->ends_in_nan && !queries &&
            rows[row].slot == past_of(shape, sequence) + shape->rows - 1) {
            scene->staged[row * width] = NAN;
        }
    }
    Backend *backend = scene->side->backend;
    backend->copy(backend, (float *)to, scene->staged, count * width * sizeof(float));
}

static float *result_of(const Scene *scene, Row row) {
    const Case *shape = &scene->shape;
    size_t sequence = (size_t)row.token;
    size_t index = sequence * shape->rows + row.slot - past_of(shape, sequence);
    return scene->results + index * row_size(shape);
}

// Every so many rows after the past attend.
static void add_piece(Scene *scene, Piece piece, uint32_t number, size_t every) {
    size_t end = piece.first + piece.count;
    for (size_t slot = piece.first; slot < end; slot++) {
        Row row = {.token = (int32_t)piece.sequence,
                   .sequence = number,
                   .position = (uint32_t)(slot + 100000 * piece.sequence),
                   .slot = (uint32_t)slot,
                   .last_visible = (uint32_t)(scene->shape.two_way ? end - 1 : slot),
                   .coding = scene->shape.coding};
        row.pages[scene->cache.kind] = scene->pages[piece.sequence];
        scene->rows[scene->row_count++] = row;
        if (slot >= past_of(&scene->shape, piece.sequence) && (end - 1 - slot) % every == 0) {
            scene->outputs[scene->output_count++] = row;
        }
    }
}

static void run_step(Scene *scene, const Piece *pieces, size_t count, size_t every) {
    scene->row_count = 0;
    scene->output_count = 0;
    for (uint32_t i = 0; i < count; i++) {
        add_piece(scene, pieces[i], i, every);
    }
    upload_inputs(scene, INPUT_KEYS, scene->keys.values);
    upload_inputs(scene, INPUT_VALUES, scene->values.values);
    upload_inputs(scene, INPUT_QUERIES, scene->queries.input.values);
    side_run(scene->side, run_operations, scene);
    size_t size = row_size(&scene->shape) * sizeof(float);
    const uint8_t *out = side_download(scene->side, scene->out, scene->output_count * size);
    for (size_t i = 0; i < scene->output_count; i++) {
        memcpy(result_of(scene, scene->outputs[i]), out + i * size, size);
    }
}

static void store_past(Scene *scene) {
    for (size_t sequence = 0; sequence < SEQUENCES; sequence++) {
        size_t past = past_of(&scene->shape, sequence);
        for (size_t first = 0; first < past; first += MOST_ROWS) {
            run_step(scene, &(Piece){sequence, first, size_min(MOST_ROWS, past - first)}, 1, 1);
        }
    }
}

static void run_at_once(Scene *scene, size_t every) {
    Piece pieces[SEQUENCES];
    for (size_t i = 0; i < SEQUENCES; i++) {
        pieces[i] = (Piece){i, past_of(&scene->shape, i), scene->shape.rows};
    }
    run_step(scene, pieces, SEQUENCES, every);
}

// Decodes each sequence alone and then all together. Later steps mix pieces of all sizes.
static void run_in_pieces(Scene *scene) {
    const Case *shape = &scene->shape;
    Random random = {.seed = shape->size};
    size_t done[SEQUENCES] = {0};
    for (size_t step = 0, left = SEQUENCES * shape->rows; left > 0; step++) {
        Piece pieces[SEQUENCES];
        size_t count = 0;
        for (size_t i = 0; i < SEQUENCES; i++) {
            float share = fabsf(random_signed(&random));
            size_t drawn = 1 + (size_t)(share * share * (float)shape->rows);
            size_t rows = step < SEQUENCES ? step == i : step == SEQUENCES ? 1 : drawn;
            rows = size_min(shape->two_way && rows ? shape->rows : rows, shape->rows - done[i]);
            pieces[count] = (Piece){i, past_of(shape, i) + done[i], rows};
            count += rows > 0;
            done[i] += rows;
            left -= rows;
        }
        run_step(scene, pieces, count, 1);
    }
}

// The GPU rounds queries and weights to F16, and either side may round a value the other way. A
// score's errors are independent, so it is off by about its deviation in units of F16, and a result
// by twice that share of the largest value. F32 has the same errors in its own unit, for each term
// of a score.
static double tolerance_of(const Case *shape) {
    double largest = shape->swell > 0 ? fmin(shape->swell, 65504) : shape->bare ? 1 : 2;
    double unit = shape->exact ? FLT_EPSILON * sqrt((double)shape->size) : F16_UNIT;
    return largest * unit * (2 + SHARPNESS);
}

static void compare_with_cpu(const Scene *whole) {
    Case shape = whole->shape;
    Scene *cpu = open_scene(SIDE_CPU, shape);
    size_t count = result_count(&shape);
    store_past(cpu);
    // The portable kernels are slow, so with many rows they take only some.
    memcpy(cpu->results, whole->results, count * sizeof(float));
    run_at_once(cpu, 1 + shape.rows * shape.heads * (1 + shape.past / 1000) / 150);
    assert_near(whole->results, cpu->results, count, tolerance_of(&shape));
    side_close(cpu->side);
}

static void check_case(Case shape) {
    Scene *whole = open_scene(SIDE_GPU, shape);
    Scene *cut = open_scene(SIDE_GPU_GENERAL, shape);
    size_t count = result_count(&shape);
    store_past(whole);
    store_past(cut);
    run_at_once(whole, 1);
    if (shape.coding == KV_PLAIN) {
        compare_with_cpu(whole);
    } else { // test_compressed_attention.c has their oracle. This only finds a NaN.
        assert_near(whole->results, whole->results, count, 0);
    }
    run_in_pieces(cut);
    assert_same_bits(cut->results, whole->results, count);
    // Rows that are only a step's outputs have gaps between them.
    run_at_once(cut, 7);
    assert_same_bits(cut->results, whole->results, count);
    side_close(cut->side);
    side_close(whole->side);
}

// An emulated card has few multiprocessors, so fewer rows take the same paths.
static size_t enough_rows(size_t heads) {
    return (gpu_is_slow() ? 72 : 2400) / heads;
}

static void every_shape_of_head_matches(void **state) {
    (void)state;
    static const Case CASES[] = {
        {.heads = 4, .kv_heads = 2, .size = 256, .pairs = 128, .past = 150, .window = 130},
        {.heads = 8, .kv_heads = 1, .size = 512, .pairs = 64, .past = 125},
        {.heads = 6, .kv_heads = 1, .size = 256, .pairs = 32, .past = 190, .gated = true},
        {.heads = 3, .kv_heads = 3, .size = 128, .pairs = 64, .past = 250, .bare = true},
        {.heads = 9, .kv_heads = 3, .size = 64, .pairs = 32, .past = 60},
        {.heads = 18, .kv_heads = 1, .size = 80, .pairs = 13, .past = 190, .gated = true},
        {.heads = 2, .kv_heads = 1, .size = 6, .pairs = 3, .past = 300, .window = 5},
        {.heads = 2, .kv_heads = 1, .size = 258, .pairs = 0, .past = 0},
    };
    for (size_t i = 0; i < sizeof CASES / sizeof *CASES; i++) {
        Case shape = CASES[i];
        shape.rows = enough_rows(shape.heads);
        check_case(shape);
    }
}

// The rows straddle a change in the segments' size, or lie in the longer ones.
static void long_contexts_fold_alike(void **state) {
    (void)state;
    Case shape = {.heads = 4, .kv_heads = 1, .size = 16, .pairs = 8, .rows = enough_rows(4)};
    shape.past = 4096 + 256 - shape.rows / 2;
    check_case(shape);
    shape.window = 200;
    check_case(shape);
    shape.window = 0;
    if (gpu_is_slow()) {
        return;
    }
    shape.past = 122880 - shape.rows / 2;
    check_case(shape);
    shape.window = 5000;
    shape.past = 18000;
    check_case(shape);
    shape.window = 1024;
    check_case(shape);
    for (size_t size = 256; size <= 512; size *= 2) {
        check_case((Case){16, 2, size, 64, .past = 4300, .rows = 70, .gated = size == 256});
    }
}

static void codes_keep_their_bits(void **state) {
    (void)state;
    size_t past = gpu_is_slow() ? 60 : 17000;
    check_case((Case){6, 2, 80, 13, .past = past, .rows = enough_rows(6), .coding = KV_K4V4});
    check_case((Case){8, 1, 512, 64, .past = past, .rows = enough_rows(8), .coding = KV_K8V4});
    check_case((Case){8, 1, 256, 32, .past = past, .rows = enough_rows(8), .gated = true,
                      .coding = KV_K8V4});
    check_case((Case){2, 1, 64, 32, .past = 200, .rows = 20, .bare = true, .swell = 1e5F,
                      .coding = KV_K8V8});
}

static void spans_see_both_ways(void **state) {
    (void)state;
    check_case((Case){2, 1, 64, 32, .window = 40, .past = 120, .rows = 70, .two_way = true});
}

static void large_queries_fit_and_large_values_saturate(void **state) {
    (void)state;
    check_case((Case){2, 1, 64, 32, .past = 130, .rows = 20, .bare = true, .swell = 1e5F});
}

static void float32_is_nearly_exact(void **state) {
    (void)state;
    check_case(
        (Case){4, 2, 24, 5, .window = 50, .past = 70, .rows = 9, .gated = true, .exact = true});
    check_case((Case){2, 1, 512, 256, .past = 60, .rows = 6, .two_way = true, .exact = true});
}

static void check_nan(KvCoding coding) {
    Case shape = {2, 1, 64, 32, .past = 10, .rows = 30, .bare = true, .coding = coding};
    Scene *clean = open_scene(SIDE_GPU, shape);
    shape.ends_in_nan = true;
    Scene *spoiled = open_scene(SIDE_GPU, shape);
    store_past(clean);
    store_past(spoiled);
    run_at_once(clean, 1);
    run_at_once(spoiled, 1);
    size_t before_last = (shape.rows - 1) * row_size(&shape);
    assert_same_bits(spoiled->results, clean->results, before_last);
    assert_true(isnan(spoiled->results[before_last]));
    side_close(spoiled->side);
    side_close(clean->side);
}

static void a_nan_reaches_only_the_rows_that_see_it(void **state) {
    (void)state;
    check_nan(KV_PLAIN);
    check_nan(KV_K8V8);
    check_nan(KV_K4V4);
}

#define FAR_PAIRS ((size_t)150)
#define FAR_ROWS ((size_t)3)
static const Row FAR[FAR_ROWS] = {{.position = 1}, {.position = 123457}, {.position = 16000001}};

static void turn_far_rows(Side *side, const void *rotary) {
    OPERATE(side, prepare_rotary, rotary, FAR, FAR_ROWS);
}

static void angles_are_accurate_at_far_positions(void **state) {
    (void)state;
    Side *gpu = side_open(SIDE_GPU);
    Rotary rotary = make_rotary(gpu, FAR_PAIRS, FAR_ROWS);
    side_run(gpu, turn_far_rows, &rotary);
    const float *frequencies = rotary.frequencies;
    const float *turns = side_download(gpu, rotary.turns, FAR_ROWS * 2 * FAR_PAIRS * sizeof(float));
    for (size_t row = 0; row < FAR_ROWS; row++) {
        float expected[2 * FAR_PAIRS];
        for (size_t i = 0; i < FAR_PAIRS; i++) {
            double angle = (float)FAR[row].position * frequencies[i];
            expected[i] = (float)cos(angle);
            expected[FAR_PAIRS + i] = (float)sin(angle);
        }
        assert_near(turns + row * 2 * FAR_PAIRS, expected, 2 * FAR_PAIRS, 2 * FLT_EPSILON);
    }
    side_close(gpu);
}

// An argument picks tests by a pattern of their names.
int main(int argc, char **argv) {
    gpu_require_card();
    if (argc > 1) {
        cmocka_set_test_filter(argv[1]);
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(angles_are_accurate_at_far_positions),
        cmocka_unit_test(every_shape_of_head_matches),
        cmocka_unit_test(codes_keep_their_bits),
        cmocka_unit_test(spans_see_both_ways),
        cmocka_unit_test(large_queries_fit_and_large_values_saturate),
        cmocka_unit_test(float32_is_nearly_exact),
        cmocka_unit_test(a_nan_reaches_only_the_rows_that_see_it),
        cmocka_unit_test(long_contexts_fold_alike),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
