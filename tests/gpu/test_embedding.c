// Looks up rows of a table in every format, which also checks how each is laid out on the card.
#include "gpu/support/trial.h"

#define FACTOR 53.0F

typedef struct {
    Matrix table;
    Row *rows;
    float *out;
} Lookup;

static void embed_all(Side *side, const void *context) {
    const Lookup *lookup = context;
    OPERATE(side, embed, &lookup->table, lookup->rows, lookup->table.rows, FACTOR, lookup->out);
}

static void check_format(WeightFormat format, Random *random) {
    Side *gpu = side_open(SIDE_GPU);
    size_t rows = draw_between(random, 1, 90);
    size_t columns = draw_columns(random, format, gpu_is_slow() ? 300 : 3000);
    DrawnMatrix drawn = draw_matrix(gpu, random, format, rows, columns, false);
    Lookup lookup = {drawn.shape, side_alloc_host(gpu, rows * sizeof(Row)),
                     side_alloc(gpu, rows * columns * sizeof(float))};
    lookup.table.data = side_alloc(gpu, gpu->backend->matrix_size(&lookup.table));
    for (size_t i = 0; i < rows; i++) {
        lookup.rows[i].token = (int32_t)(rows - 1 - i);
    }
    side_rehearse(gpu, embed_all, &lookup);
    side_reserve(gpu);
    load_drawn_matrix(gpu, &lookup.table, &drawn);
    side_run(gpu, embed_all, &lookup);

    const float *actual = side_download(gpu, lookup.out, rows * columns * sizeof *actual);
    for (size_t i = 0; i < rows * columns; i++) {
        drawn.values[i] *= FACTOR;
    }
    for (size_t i = 0; i < rows; i++) {
        assert_near(actual + i * columns, drawn.values + (rows - 1 - i) * columns, columns, 0);
    }
    side_close(gpu);
}

static void every_format_gives_its_exact_values(void **state) {
    (void)state;
    for (size_t i = 0; i < FORMAT_COUNT; i++) {
        check_format(format_at(i), &(Random){.seed = i});
    }
}

int main(void) {
    gpu_require_card();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_format_gives_its_exact_values),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
