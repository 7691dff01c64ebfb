// Compressed attention on both back ends, against an oracle in float64. The oracle compresses each
// head, restores it, and attends to the restored heads in the usual way.
#include <math.h>

#include "backend/kv_codebook.h"
#include "base/checked.h"
#include "gpu/support/side.h"

#define STEP_ROWS ((size_t)1024)
#define QUERY_ROWS ((size_t)2)
#define GROUP ((size_t)4)
#define QUERIES (QUERY_ROWS * GROUP)
#define PAIRS ((size_t)4)
#define EPSILON 1e-6F
// Scores have this deviation, so a few keys decide each result however many there are.
#define SHARPNESS 3.0F

static const float FREQUENCIES[PAIRS] = {1, 0.03F, 1e-3F, 3e-5F};
static const double MAGNITUDES[] = {6, 18, 31, 44, 58, 75, 96, 127};
static const int BITS[KV_CODINGS][2] = {[KV_K8V8] = {8, 8}, [KV_K8V4] = {8, 4}, [KV_K4V4] = {4, 4}};

// One KV head, whose last rows attend.
typedef struct {
    KvCoding coding;
    size_t size;
    size_t width;
    size_t length;
    bool has_f16_scales;
    float *keys;
    float *values;
    float *queries; // Each is followed by its gates.
} Case;

static void transform(double *x, size_t width) {
    for (size_t half = width / 2; half > 0; half /= 2) {
        for (size_t i = 0; i < width; i++) {
            if ((i & half) == 0) {
                double first = x[i];
                x[i] = first + x[i + half];
                x[i + half] = first - x[i + half];
            }
        }
    }
}

static void flip_signs(double *x, size_t width) {
    for (uint32_t i = 0; i < width; i++) {
        x[i] *= kv_signs(i / 32) >> i % 32 & 1 ? -1 : 1;
    }
}

static double dot(const double *a, const double *b, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        sum += a[i] * b[i];
    }
    return sum;
}

static void multiply(double *x, double factor, size_t count) {
    for (size_t i = 0; i < count; i++) {
        x[i] *= factor;
    }
}

static double as_stored(const Case *shape, double scale) {
    return shape->has_f16_scales ? f16_to_f32(f32_to_f16((float)scale)) : scale;
}

static void round_to_bytes(const Case *shape, double *x) {
    double largest = 0;
    for (size_t i = 0; i < shape->width; i++) {
        largest = fmax(largest, fabs(x[i]));
    }
    double scale = as_stored(shape, largest / 127);
    for (size_t i = 0; i < shape->width; i++) {
        x[i] = rint(x[i] / scale) * scale;
    }
}

static void round_to_codebook(const Case *shape, double *x) {
    double norm = sqrt(dot(x, x, shape->width));
    multiply(x, KV_LEVELS_A_DEVIATION * sqrt((double)shape->width) / norm, shape->width);
    for (size_t i = 0; i < shape->width; i++) {
        double best = MAGNITUDES[0];
        for (size_t k = 1; k < COUNT_OF(MAGNITUDES); k++) {
            best =
                fabs(MAGNITUDES[k] - fabs(x[i])) < fabs(best - fabs(x[i])) ? MAGNITUDES[k] : best;
        }
        x[i] = copysign(best, x[i]);
    }
    multiply(x, as_stored(shape, norm / sqrt(dot(x, x, shape->width))), shape->width);
}

static void compress_and_restore(const Case *shape, double *x, int bits) {
    flip_signs(x, shape->width);
    transform(x, shape->width);
    multiply(x, 1 / (double)shape->width, shape->width);
    (bits == 8 ? round_to_bytes : round_to_codebook)(shape, x);
    transform(x, shape->width);
    flip_signs(x, shape->width);
}

// With its norm and its rotation, and padded to the width.
static void prepare(const Case *shape, double *x, const float *head, size_t position) {
    for (size_t i = 0; i < shape->width; i++) {
        x[i] = i < shape->size ? head[i] : 0;
    }
    multiply(x, 1 / sqrt(dot(x, x, shape->size) / (double)shape->size + EPSILON), shape->size);
    for (size_t i = 0; position > 0 && i < PAIRS; i++) {
        double angle = (float)position * FREQUENCIES[i];
        double first = x[i];
        x[i] = first * cos(angle) - x[PAIRS + i] * sin(angle);
        x[PAIRS + i] = first * sin(angle) + x[PAIRS + i] * cos(angle);
    }
}

static size_t slot_of_query(const Case *shape, size_t query) {
    return shape->length - QUERY_ROWS + query / GROUP;
}

static float scale_of(const Case *shape) {
    return SHARPNESS / sqrtf((float)shape->size);
}

static void attend_in_oracle(const Case *shape, bool compresses, double *out) {
    size_t size = shape->size;
    double queries[QUERIES][KV_MAX_HEAD_SIZE];
    double totals[QUERIES] = {0};
    for (size_t i = 0; i < QUERIES; i++) {
        prepare(shape, queries[i], shape->queries + 2 * i * size, slot_of_query(shape, i));
    }
    for (size_t slot = 0; slot < shape->length; slot++) {
        double key[KV_MAX_HEAD_SIZE];
        double value[KV_MAX_HEAD_SIZE];
        prepare(shape, key, shape->keys + slot * size, slot);
        prepare(shape, value, shape->values + slot * size, 0);
        if (compresses) {
            compress_and_restore(shape, key, BITS[shape->coding][0]);
            compress_and_restore(shape, value, BITS[shape->coding][1]);
        }
        for (size_t i = 0; i < QUERIES; i++) {
            double score = dot(queries[i], key, size) * scale_of(shape);
            double weight = slot <= slot_of_query(shape, i) ? exp(score) : 0;
            totals[i] += weight;
            for (size_t k = 0; k < size; k++) {
                out[i * size + k] += weight * value[k];
            }
        }
    }
    for (size_t i = 0; i < QUERIES * size; i++) {
        double gate = shape->queries[(i / size * 2 + 1) * size + i % size];
        out[i] /= totals[i / size] * (1 + exp(-gate));
    }
}

typedef struct {
    KvAccess cache;
    Heads keys;
    Heads values;
    Queries queries;
    float *out;
} Pass;

static void run_pass(Side *side, const void *context) {
    const Pass *pass = context;
    OPERATE(side, prepare_rotary, pass->cache.rotary, pass->cache.rows, pass->cache.row_count);
    OPERATE(side, store_kv, &pass->cache, pass->keys, pass->values);
    if (pass->out) {
        OPERATE(side, attend, &pass->cache, &pass->queries, pass->out);
    }
}

static Row *make_rows(Side *side, const Case *shape, KvFormat format) {
    size_t page_count = size_div_up(shape->length, KV_PAGE_TOKENS);
    void **pages = side_alloc_host(side, page_count * sizeof *pages);
    for (size_t page = 0; page < page_count; page++) {
        pages[page] = side_alloc(side, side->backend->kv_page_size(format));
    }
    Row *rows = side_alloc_host(side, shape->length * sizeof *rows);
    for (uint32_t slot = 0; slot < shape->length; slot++) {
        rows[slot] = (Row){.position = slot,
                           .slot = slot,
                           .last_visible = slot,
                           .coding = shape->coding,
                           .pages[STATE_FULL] = pages};
    }
    return rows;
}

static Pass pass_over(Pass pass, size_t first, size_t count) {
    pass.cache.rows += first;
    pass.cache.row_count = count;
    pass.keys.values += first * pass.cache.format.head_size;
    pass.values.values += first * pass.cache.format.head_size;
    return pass;
}

static const float *attend_on(Side *side, const Case *shape) {
    size_t head = shape->size * sizeof(float);
    KvFormat format = {SCALAR_F16, 1, shape->size, shape->coding};
    Rotary rotary = {FREQUENCIES, PAIRS,
                     .turns = side_alloc(side, STEP_ROWS * 2 * PAIRS * sizeof(float))};
    Norm norm = {.epsilon = EPSILON};
    Heads queries = {side_upload(side, shape->queries, 2 * QUERIES * head), norm};
    Pass all = {.cache = {.rows = make_rows(side, shape, format),
                          .rotary = &rotary,
                          .kind = STATE_FULL,
                          .format = format},
                .keys = {side_upload(side, shape->keys, shape->length * head), norm},
                .values = {side_upload(side, shape->values, shape->length * head), norm},
                .queries = {queries, GROUP, scale_of(shape), true}};
    size_t past = shape->length - QUERY_ROWS;
    Pass last = pass_over(all, past, QUERY_ROWS);
    last.out = side_alloc(side, QUERIES * head);
    side_rehearse(side, run_pass, &last);
    for (size_t first = 0; first < past; first += STEP_ROWS) {
        Pass pass = pass_over(all, first, size_min(STEP_ROWS, past - first));
        side_run(side, run_pass, &pass);
    }
    side_run(side, run_pass, &last);
    return side_download(side, last.out, QUERIES * head);
}

// A level is off by 0.6% of a deviation with 8 bits, and by 9.7% with 4. A key's error is magnified
// by the sharpness. A result may have one and a half times that, at any length.
static double most_cost(KvCoding coding) {
    double keys = BITS[coding][0] == 8 ? 0.006 : 0.097;
    double values = BITS[coding][1] == 8 ? 0.006 : 0.097;
    return 1.5 * hypot(SHARPNESS * keys, values);
}

// A GPU's roundings to F16 are under a tenth of what 8 bits cost, and the CPU has none.
static void check(bool on_gpu, KvCoding coding, size_t size, size_t length) {
    Side *side = on_gpu ? side_open(SIDE_GPU) : side_open_cpu(NULL, 1);
    Random random = {.seed = length};
    Case shape = {coding, size, kv_mixed_width(size), length, .has_f16_scales = on_gpu};
    shape.keys = side_draw_floats(side, &random, length * size, 1);
    shape.values = side_draw_floats(side, &random, length * size, 1);
    shape.queries = side_draw_floats(side, &random, 2 * QUERIES * size, 1);
    size_t count = QUERIES * size;
    double *exact = side_alloc_host(side, count * sizeof *exact);
    double *expected = side_alloc_host(side, count * sizeof *expected);
    attend_in_oracle(&shape, false, exact);
    attend_in_oracle(&shape, true, expected);
    const float *actual = attend_on(side, &shape);
    double error = 0;
    double cost = 0;
    for (size_t i = 0; i < count; i++) {
        error = hypot(error, actual[i] - expected[i]);
        cost = hypot(cost, actual[i] - exact[i]);
    }
    double norm = sqrt(dot(exact, exact, count));
    print_message("k%dv%d, %zu keys of %zu: %.1e from the oracle, %.3f from exact attention\n",
                  BITS[coding][0], BITS[coding][1], length, size, error / norm, cost / norm);
    assert_true(error <= norm * most_cost(KV_K8V8) / (on_gpu ? 10 : 100));
    assert_true(cost <= norm * most_cost(coding));
    side_close(side);
}

static void check_shapes(bool on_gpu) {
    check(on_gpu, KV_K8V8, 80, 70);
    check(on_gpu, KV_K8V4, 256, 70);
    check(on_gpu, KV_K4V4, 512, 70);
    check(on_gpu, KV_K4V4, 22, 130);
    check(on_gpu, KV_K8V4, 64, 2000);
}

static void check_lengths(bool on_gpu) {
    check(on_gpu, KV_K8V8, 64, 11000);
    check(on_gpu, KV_K4V4, 64, 11000);
    check(on_gpu, KV_K8V4, 64, 80000);
}

static void the_cpu_matches(void **state) {
    (void)state;
    check_shapes(false);
    check_lengths(false);
}

static void the_gpu_matches(void **state) {
    (void)state;
    check_shapes(true);
}

static void the_gpu_matches_at_length(void **state) {
    (void)state;
    check_lengths(true);
}

// An argument picks tests by a pattern of their names. A slow card takes the long ones only so.
int main(int argc, char **argv) {
    gpu_require_card();
    if (argc > 1) {
        cmocka_set_test_filter(argv[1]);
    } else if (gpu_is_slow()) {
        cmocka_set_skip_filter("*at_length");
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_cpu_matches),
        cmocka_unit_test(the_gpu_matches),
        cmocka_unit_test(the_gpu_matches_at_length),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
