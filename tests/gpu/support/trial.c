#include "gpu/support/trial.h"

#include <inttypes.h>
#include <math.h>

#include "base/checked.h"

// On each side of where the products change kernels or tiles.
static const size_t BATCH_SIZES[] = {1, 2, 4, 5, 8, 9, 16, 17, 32, 33, 64, 65, 128, 129, 257};
// A slow card takes so many of them in a trial.
#define FEW_BATCHES 3

size_t draw_between(Random *random, size_t low, size_t high) {
    return low + random_below(random, high - low + 1);
}

bool draw_one_in(Random *random, size_t odds) {
    return random_below(random, odds) == 0;
}

size_t draw_columns(Random *random, WeightFormat format, size_t most) {
    size_t group = size_max(format.group, 1);
    return group * draw_between(random, 1, size_max(most / group, 1));
}

Trial trial_start(uint64_t seed, size_t tokens, size_t width, float size, size_t most_matrices) {
    Trial trial = {side_open(SIDE_CPU), {.seed = seed}, tokens, width, .matrix_count = 0};
    trial.input = side_draw_floats(trial.owner, &trial.random, tokens * width, size);
    if (draw_one_in(&trial.random, 2)) {
        trial.norm = (Norm){side_draw_floats(trial.owner, &trial.random, width, 2), 1e-6F};
    }
    trial.accumulate = draw_one_in(&trial.random, 2);
    trial.in_place = draw_one_in(&trial.random, 2);
    trial.matrices = side_alloc_host(trial.owner, most_matrices * sizeof *trial.matrices);
    return trial;
}

void trial_add_matrix(Trial *trial, WeightFormat format, size_t rows, size_t columns, bool bias) {
    trial->matrices[trial->matrix_count++] =
        draw_matrix(trial->owner, &trial->random, format, rows, columns, bias);
}

// [output][token][its width]. Those that a trial lacks are empty.
typedef struct {
    float *of[PROJECTION_MAX_MATRICES];
} Outputs;

static size_t output_size(const Trial *trial, size_t output) {
    return trial->tokens * trial->output_widths[output] * sizeof(float);
}

static void operate(Side *side, const void *context) {
    const Batch *batch = context;
    batch->trial->operate(side, batch);
}

static size_t placed_size(Side *side, const Matrix *matrix) {
    return size_round_up(side->backend->matrix_size(matrix), BUDGET_ALIGNMENT);
}

static Matrix *place_matrices(Side *side, const Trial *trial) {
    size_t size = 0;
    for (size_t i = 0; i < trial->matrix_count; i++) {
        size += placed_size(side, &trial->matrices[i].shape);
    }
    char *next = side_alloc(side, size);
    Matrix *matrices = side_alloc_host(side, trial->matrix_count * sizeof *matrices);
    for (size_t i = 0; i < trial->matrix_count; i++) {
        matrices[i] = trial->matrices[i].shape;
        matrices[i].data = next;
        matrices[i].bias = side_upload(side, matrices[i].bias, matrices[i].rows * sizeof(float));
        next += placed_size(side, &matrices[i]);
    }
    return matrices;
}

// Only the whole batch is rehearsed, as in a model.
static Batch place(Side *side, const Trial *trial) {
    size_t row_size = trial->width * sizeof(float);
    Batch all = {
        .trial = trial,
        .matrices = place_matrices(side, trial),
        .input = {side_upload(side, trial->input, trial->tokens * row_size),
                  trial->tokens,
                  {side_upload(side, trial->norm.weight, row_size), trial->norm.epsilon}},
        .extras =
            side_upload(side, trial->extras, trial->tokens * trial->extra_width * sizeof(float)),
        .constants = side_upload(side, trial->constants, trial->constant_count * sizeof(float)),
    };
    for (size_t i = 0; i < COUNT_OF(all.outputs); i++) {
        all.outputs[i] = i == 0 && trial->in_place ? (float *)all.input.values
                                                   : side_alloc(side, output_size(trial, i));
    }
    side_rehearse(side, operate, &all);
    side_reserve(side);
    for (size_t i = 0; i < trial->matrix_count; i++) {
        load_drawn_matrix(side, &all.matrices[i], &trial->matrices[i]);
    }
    return all;
}

static Outputs run_batch(Side *side, const Batch *all, const Outputs *before, size_t first,
                         size_t count) {
    const Trial *trial = all->trial;
    Batch batch = *all;
    batch.input.values += first * trial->width;
    batch.input.rows = count;
    batch.extras = all->extras ? all->extras + first * trial->extra_width : NULL;
    for (size_t i = 0; i < trial->output_count; i++) {
        side->backend->copy(side->backend, all->outputs[i], before->of[i], output_size(trial, i));
        batch.outputs[i] += first * trial->output_widths[i];
    }
    side_run(side, operate, &batch);
    Outputs after;
    for (size_t i = 0; i < COUNT_OF(after.of); i++) {
        after.of[i] = side_download(side, all->outputs[i], output_size(trial, i));
    }
    return after;
}

static void describe(const Trial *trial) {
    print_error("seed %" PRIu64 ": %zu tokens, norm %d, accumulate %d, in place %d\n",
                trial->random.seed, trial->tokens, trial->norm.epsilon > 0, trial->accumulate,
                trial->in_place);
    for (size_t i = 0; i < size_min(trial->matrix_count, PROJECTION_MAX_MATRICES); i++) {
        const Matrix *matrix = &trial->matrices[i].shape;
        WeightFormat format = matrix->format;
        print_error("  %zu x %zu, %s, scalar type %d, %zu bits, groups of %zu\n", matrix->rows,
                    matrix->columns, format.encoding ? encoding_mode(format.encoding) : "float",
                    format.scalar, format.bits, format.group);
    }
}

static void check_token(const Trial *trial, size_t token, size_t output, const float *before,
                        const float *actual) {
    size_t width = trial->output_widths[output];
    Estimate *input = test_calloc(trial->width + width, sizeof *input);
    Estimate *expected = input + trial->width;
    estimate_normed(input, trial->input + token * trial->width, trial->width, trial->norm);
    trial->estimate(trial, token, input, output, expected);
    for (size_t i = 0; i < width; i++) {
        Estimate whole =
            estimate_sum(expected[i], (Estimate){trial->accumulate ? before[i] : 0, 0});
        if (!estimate_allows(whole, actual[i])) {
            describe(trial);
            fail_msg("output %zu, token %zu, value %zu is %.9g, not %.9g with a deviation of %.3g",
                     output, token, i, actual[i], whole.value, sqrt(whole.variance));
        }
    }
    test_free(input);
}

// Of a long batch, a sample that includes the last. Comparing bits covers the rest.
static void check_values(const Trial *trial, const Outputs *before, const Outputs *actual) {
    size_t stride = trial->tokens / 16 | 1;
    for (size_t i = 0; i < trial->output_count; i++) {
        for (size_t token = (trial->tokens - 1) % stride; token < trial->tokens; token += stride) {
            size_t start = token * trial->output_widths[i];
            check_token(trial, token, i, before->of[i] + start, actual->of[i] + start);
        }
    }
}

static void check_batch(Side *side, const Batch *all, const Outputs *before, const Outputs *whole,
                        size_t first, size_t count) {
    const Trial *trial = all->trial;
    Outputs actual = run_batch(side, all, before, first, count);
    for (size_t i = 0; i < trial->output_count; i++) {
        size_t width = trial->output_widths[i];
        for (size_t at = 0; at < trial->tokens * width; at++) {
            float expected = (at / width - first < count ? whole : before)->of[i][at];
            if (f32_to_bits(actual.of[i][at]) != f32_to_bits(expected)) {
                describe(trial);
                fail_msg("with %zu tokens from %zu on %s, output %zu, token %zu, value %zu is %a, "
                         "not %a",
                         count, first, side->backend->description, i, at / width, at % width,
                         actual.of[i][at], expected);
            }
        }
    }
}

static void check_smaller_batches(Trial *trial, Side *side, const Batch *all, const Outputs *before,
                                  const Outputs *whole) {
    size_t sizes = 0;
    while (sizes < COUNT_OF(BATCH_SIZES) && BATCH_SIZES[sizes] < trial->tokens) {
        sizes++;
    }
    for (size_t i = 0; i < sizes; i++) {
        if (!gpu_is_slow() || random_below(&trial->random, sizes) < FEW_BATCHES) {
            size_t first = draw_between(&trial->random, 0, trial->tokens - BATCH_SIZES[i]);
            check_batch(side, all, before, whole, first, BATCH_SIZES[i]);
        }
    }
}

static Outputs draw_outputs(Trial *trial) {
    Outputs outputs;
    for (size_t i = 0; i < COUNT_OF(outputs.of); i++) {
        size_t count = trial->tokens * trial->output_widths[i];
        outputs.of[i] = i == 0 && trial->in_place
                            ? trial->input
                            : side_draw_floats(trial->owner, &trial->random, count, 1);
    }
    return outputs;
}

void trial_run(Trial *trial) {
    trial->in_place &= trial->accumulate && trial->output_widths[0] == trial->width;
    Outputs before = draw_outputs(trial);

    Side *fastest = side_open(SIDE_GPU);
    Batch batch = place(fastest, trial);
    Outputs whole = run_batch(fastest, &batch, &before, 0, trial->tokens);
    check_values(trial, &before, &whole);
    check_smaller_batches(trial, fastest, &batch, &before, &whole);

    Side *general = side_open(SIDE_GPU_GENERAL);
    batch = place(general, trial);
    check_batch(general, &batch, &before, &whole, 0, trial->tokens);
    check_smaller_batches(trial, general, &batch, &before, &whole);

    side_close(general);
    side_close(fastest);
    side_close(trial->owner);
}
