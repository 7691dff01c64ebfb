// Projections and gated MLPs.
#include "base/checked.h"
#include "gpu/support/trial.h"

// Gemma's residual stream reaches 1e5, which F16 cannot hold.
#define HUGE_INPUT 3e6F

static void project(Side *side, const Batch *batch) {
    const Trial *trial = batch->trial;
    Projection projection = {.input = batch->input,
                             .count = trial->output_count,
                             .accumulate = trial->accumulate,
                             .soft_cap = *(const float *)trial->settings,
                             .gated = batch->extras,
                             .gated_stride = trial->extra_width};
    for (size_t i = 0; i < projection.count; i++) {
        projection.matrices[i] = &batch->matrices[i];
        projection.outputs[i] = batch->outputs[i];
    }
    OPERATE(side, project, &projection);
}

static void estimate_projection(const Trial *trial, size_t token, const Estimate *input,
                                size_t output, Estimate *out) {
    float soft_cap = *(const float *)trial->settings;
    for (size_t i = 0; i < trial->output_widths[output]; i++) {
        out[i] = estimate_dot(&trial->matrices[output], i, input);
        if (soft_cap != 0) {
            out[i] = estimate_soft_cap(out[i], soft_cap);
        }
        if (trial->extras) {
            Estimate gated = {trial->extras[token * trial->extra_width + i], 0};
            out[i] = estimate_product(estimate_nonlinear(out[i], NONLINEAR_GELU), gated);
        }
    }
}

static void add_output(Trial *trial, WeightFormat format, size_t rows) {
    trial_add_matrix(trial, format, rows, trial->width, draw_one_in(&trial->random, 2));
    trial->output_widths[trial->output_count++] = rows;
}

static void run_projection(Trial *trial, float soft_cap) {
    trial->settings = &soft_cap;
    trial->operate = project;
    trial->estimate = estimate_projection;
    trial_run(trial);
}

static size_t draw_tokens(Random *random) {
    return draw_between(random, 9, gpu_is_slow() ? 40 : 300);
}

static size_t most_size(void) {
    return gpu_is_slow() ? 200 : 700;
}

static void every_format_projects(void **state) {
    (void)state;
    for (size_t i = 0; i < FORMAT_COUNT; i++) {
        Random random = {.seed = i};
        size_t width = draw_columns(&random, format_at(i), 2 * most_size());
        Trial trial = trial_start(i, draw_tokens(&random), width, 1, 1);
        add_output(&trial, format_at(i), draw_between(&random, 1, most_size()));
        run_projection(&trial, 0);
    }
}

// The matrix's shape decides the kernel, its warps, and whether a sum is split.
static void long_tall_and_square_matrices_project(void **state) {
    (void)state;
    static const size_t small[][3] = {{70, 20, 4160},  {70, 20, 17024}, {20, 1100, 64},
                                      {20, 700, 2048}, {20, 370, 2048}, {270, 128, 128},
                                      {9, 1, 64}};
    static const size_t real[][3] = {{140, 520, 17408}, {70, 33000, 192},  {1100, 2816, 2816},
                                     {300, 128, 2816},  {270, 8192, 2048}, {300, 1, 2048},
                                     {40, 5120, 6144},  {40, 12300, 2048}};
    for (size_t i = 0; i < (gpu_is_slow() ? COUNT_OF(small) : COUNT_OF(real)); i++) {
        const size_t *shape = gpu_is_slow() ? small[i] : real[i];
        Trial trial = trial_start(i, shape[0], shape[2], 1, 1);
        add_output(&trial, common_format(), shape[1]);
        trial.accumulate = true;
        trial.in_place = true;
        run_projection(&trial, 0);
    }
}

static void formats_mix_in_one_projection(void **state) {
    (void)state;
    for (size_t seed = 0; seed < 12; seed++) {
        Random random = {.seed = seed};
        Trial trial = trial_start(seed, draw_tokens(&random), 128 * draw_between(&random, 1, 3), 1,
                                  PROJECTION_MAX_MATRICES);
        for (size_t i = 0; i < 2 + seed % 3; i++) {
            // The first six formats are not affine.
            size_t format = random_below(&random, draw_one_in(&random, 2) ? 6 : FORMAT_COUNT);
            add_output(&trial, seed < 3 ? common_format() : format_at(format),
                       i == 0 ? trial.width : draw_between(&random, 1, most_size()));
        }
        run_projection(&trial, 0);
    }
}

// The common format, F32 and one that takes the general way of decoding.
static WeightFormat one_of_each_kind(size_t index) {
    return index % 3 == 0 ? common_format() : format_at(index % 3 == 1 ? 0 : 2);
}

static void results_are_capped_or_gated(void **state) {
    (void)state;
    for (size_t seed = 0; seed < 12; seed++) {
        Random random = {.seed = seed};
        Trial trial = trial_start(seed, draw_tokens(&random), 192, seed < 6 ? 3 : HUGE_INPUT, 1);
        add_output(&trial, one_of_each_kind(seed), draw_between(&random, 1, most_size()));
        if (seed % 2) {
            trial.extra_width = trial.output_widths[0] + draw_between(&random, 0, 50);
            trial.extras =
                side_draw_floats(trial.owner, &random, trial.tokens * trial.extra_width, 1);
        }
        run_projection(&trial, seed % 2 ? 0 : 2.5F);
    }
}

static void run_mlp(Side *side, const Batch *batch) {
    const Matrix *matrices = batch->matrices;
    GatedMlp mlp = {matrices[0], matrices[1], matrices[2],
                    *(const Nonlinearity *)batch->trial->settings};
    Destination out = {batch->outputs[0], batch->trial->accumulate};
    OPERATE(side, run_mlp, &mlp, &batch->input, out);
}

static void estimate_whole_mlp(const Trial *trial, size_t token, const Estimate *input,
                               size_t output, Estimate *out) {
    (void)token;
    (void)output;
    estimate_mlp(out, trial->matrices, *(const Nonlinearity *)trial->settings, input);
}

static void run_mlp_trial(Trial *trial, const WeightFormat formats[3], size_t hidden) {
    Nonlinearity nonlinearity = draw_one_in(&trial->random, 2) ? NONLINEAR_GELU : NONLINEAR_SILU;
    bool biased = draw_one_in(&trial->random, 3);
    trial_add_matrix(trial, formats[0], hidden, trial->width, biased);
    trial_add_matrix(trial, formats[1], hidden, trial->width, biased);
    trial_add_matrix(trial, formats[2], trial->width, hidden, biased);
    trial->output_widths[trial->output_count++] = trial->width;
    trial->settings = &nonlinearity;
    trial->operate = run_mlp;
    trial->estimate = estimate_whole_mlp;
    trial_run(trial);
}

static void mlps_run_in_one_format(void **state) {
    (void)state;
    for (size_t i = 0; i < FORMAT_COUNT; i += i < 6 || !gpu_is_slow() ? 1 : 7) {
        Random random = {.seed = i};
        WeightFormat format = format_at(i);
        size_t width = draw_columns(&random, format, most_size());
        Trial trial = trial_start(i, draw_tokens(&random), width, 2, 3);
        run_mlp_trial(&trial, (WeightFormat[]){format, format, format},
                      draw_columns(&random, format, most_size()));
    }
}

static void formats_mix_in_one_mlp(void **state) {
    (void)state;
    for (size_t seed = 0; seed < 10; seed++) {
        Random random = {.seed = seed};
        WeightFormat formats[3];
        for (size_t i = 0; i < 3; i++) {
            formats[i] = format_at(random_below(&random, seed % 2 ? 6 : FORMAT_COUNT));
        }
        Trial trial = trial_start(seed, draw_tokens(&random), 128, 2, 3);
        run_mlp_trial(&trial, formats, draw_columns(&random, formats[2], most_size()));
    }
}

static void large_mlps_run(void **state) {
    (void)state;
    WeightFormat formats[] = {common_format(), common_format(), common_format()};
    // Tokens, width and hidden rows.
    static const size_t small[][3] = {{135, 192, 320}, {20, 2048, 320}};
    static const size_t real[][3] = {{600, 2816, 2112}, {40, 2048, 10240}};
    for (size_t i = 0; i < COUNT_OF(small); i++) {
        const size_t *shape = gpu_is_slow() ? small[i] : real[i];
        Trial trial = trial_start(i, shape[0], shape[1], 2, 3);
        run_mlp_trial(&trial, formats, shape[2]);
    }
}

static void huge_activations_do_not_overflow(void **state) {
    (void)state;
    WeightFormat all[] = {common_format(), format_at(0), format_at(1), format_at(2),
                          format_at(3),    format_at(4), format_at(5), format_at(FORMAT_COUNT - 2)};
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        Trial trial = trial_start(i, 12, 128, HUGE_INPUT, 3);
        trial.norm = i == 1 ? trial.norm : (Norm){0};
        run_mlp_trial(&trial, (WeightFormat[]){all[i], all[i], all[i]}, 128);
    }
}

int main(void) {
    gpu_require_card();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_format_projects),
        cmocka_unit_test(long_tall_and_square_matrices_project),
        cmocka_unit_test(formats_mix_in_one_projection),
        cmocka_unit_test(results_are_capped_or_gated),
        cmocka_unit_test(mlps_run_in_one_format),
        cmocka_unit_test(formats_mix_in_one_mlp),
        cmocka_unit_test(large_mlps_run),
        cmocka_unit_test(huge_activations_do_not_overflow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
