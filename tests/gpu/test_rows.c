// The row kernels, against the portable CPU back end.
#include <float.h>

#include "gpu/support/side.h"

#define ROWS ((size_t)5)

// Around the most that a block keeps in registers, and a warp. The largest step comes first.
static const size_t WIDTHS[] = {8200, 8192, 2816, 257, 256, 31, 1};

enum {
    WITH_NORM = 1,
    WITH_GATES = 2,
    WITH_SCALAR = 4,
    WITH_ACCUMULATE = 8,
    ALL_VARIANTS = 16,
};

static float *upload_drawn(Side *side, Random *random, size_t count) {
    return side_upload(side, side_draw_floats(side, random, count, 1), count * sizeof(float));
}

static void sum_step(Side *side, const void *sum) {
    OPERATE(side, sum_rows, sum);
}

// Sums the rows from `first` on. Every side draws the same numbers.
static float *sum_rows_from(Side *side, size_t first, size_t width, unsigned variant) {
    Random random = {.seed = width};
    float *out = upload_drawn(side, &random, ROWS * width) + first * width;
    RowSum sum = {.width = width, .out = {out, variant & WITH_ACCUMULATE}, .factor = 0.75F};
    sum.term.values = upload_drawn(side, &random, ROWS * width) + first * width;
    sum.term.rows = ROWS - first;
    if (variant & WITH_NORM) {
        sum.term.norm = (Norm){upload_drawn(side, &random, width), 1e-6F};
    }
    sum.gates = variant & WITH_GATES ? upload_drawn(side, &random, ROWS) + first : NULL;
    sum.scalar = variant & WITH_SCALAR ? upload_drawn(side, &random, 1) : NULL;
    side_run(side, sum_step, &sum);
    return side_download(side, out, sum.term.rows * width * sizeof *out);
}

static void sums_match_the_cpu_whatever_the_batch(void **state) {
    (void)state;
    Side *cpu = side_open(SIDE_CPU);
    Side *gpu = side_open(SIDE_GPU);
    for (size_t i = 0; i < sizeof WIDTHS / sizeof *WIDTHS; i++) {
        size_t width = WIDTHS[i];
        for (unsigned variant = ALL_VARIANTS; variant-- > 0;) {
            const float *all = sum_rows_from(gpu, 0, width, variant);
            // Results stay below 4, and each side rounds them fewer than eight times.
            assert_near(all, sum_rows_from(cpu, 0, width, variant), ROWS * width, 32 * FLT_EPSILON);
            assert_same_bits(sum_rows_from(gpu, ROWS - 1, width, variant), all + (ROWS - 1) * width,
                             width);
        }
    }
    side_close(gpu);
    side_close(cpu);
}

#define KEEP_WIDTH ((size_t)300)
static const uint32_t KEPT[] = {1, 2, 4};
#define KEPT_COUNT (sizeof KEPT / sizeof *KEPT)

static void keep_step(Side *side, const void *values) {
    OPERATE(side, keep_rows, (float *)values, KEEP_WIDTH, KEPT, KEPT_COUNT);
}

static void kept_rows_move_to_the_front(void **state) {
    (void)state;
    Side *gpu = side_open(SIDE_GPU);
    const float *before = side_draw_floats(gpu, &(Random){0}, ROWS * KEEP_WIDTH, 1);
    float *values = side_upload(gpu, before, ROWS * KEEP_WIDTH * sizeof *values);
    side_run(gpu, keep_step, values);
    const float *after = side_download(gpu, values, ROWS * KEEP_WIDTH * sizeof *values);
    for (size_t i = 0; i < KEPT_COUNT; i++) {
        assert_same_bits(after + i * KEEP_WIDTH, before + KEPT[i] * KEEP_WIDTH, KEEP_WIDTH);
    }
    side_close(gpu);
}

int main(void) {
    gpu_require_card();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sums_match_the_cpu_whatever_the_batch),
        cmocka_unit_test(kept_rows_move_to_the_front),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
