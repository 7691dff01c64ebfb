// Routing, and experts that are resident on the card.
#include <math.h>

#include "base/checked.h"
#include "gpu/support/trial.h"

// Of a softmax weight, relative to its square: some 16 roundings of F32, and an exponent's.
#define WEIGHT_VARIANCE 0x1p-42

typedef enum {
    SCORES_RANDOM,
    SCORES_TIED,   // Of only a few values.
    SCORES_SKEWED, // Every token has the same favourites.
} Scores;

typedef struct {
    size_t tokens;
    size_t experts;
    size_t chosen;
    size_t width;
    size_t hidden;
    Scores scores;
} Mixture;

static size_t offset_of(const Batch *batch, size_t matrix) {
    return (size_t)((char *)batch->matrices[matrix].data - (char *)batch->matrices[0].data);
}

static void route_and_run(Side *side, const Batch *batch) {
    Experts experts = *(const Experts *)batch->trial->settings;
    experts.expert_scales = (float *)batch->constants;
    experts.bank.blocks = batch->matrices[0].data;
    experts.bank.block_size = offset_of(batch, EXPERT_MATRICES);
    for (size_t i = 0; i < EXPERT_MATRICES; i++) {
        experts.bank.matrices[i] = batch->trial->matrices[i].shape;
        experts.bank.offsets[i] = offset_of(batch, i);
    }
    Destination out = {batch->outputs[0], batch->trial->accumulate};
    OPERATE(side, route, &experts, NULL, batch->extras, batch->input.rows);
    OPERATE(side, run_experts, &experts, NULL, &batch->input, out);
}

// The lower number wins a tie.
static bool is_chosen(const Experts *experts, const float *scores, size_t expert) {
    size_t better = 0;
    for (size_t i = 0; i < experts->bank.count; i++) {
        better += scores[i] > scores[expert] || (scores[i] == scores[expert] && i < expert);
    }
    return better < experts->chosen;
}

static void estimate_mixture(const Trial *trial, size_t token, const Estimate *input, size_t output,
                             Estimate *out) {
    (void)output;
    const Experts *experts = trial->settings;
    const float *scores = trial->extras + token * experts->bank.count;
    double total = 0;
    for (size_t i = 0; i < experts->bank.count; i++) {
        bool counts = !experts->renormalize || is_chosen(experts, scores, i);
        total += counts ? exp((double)scores[i] * experts->score_factor) : 0;
    }
    Estimate *result = test_calloc(trial->width, sizeof *result);
    for (size_t i = 0; i < experts->bank.count; i++) {
        if (!is_chosen(experts, scores, i)) {
            continue;
        }
        double share = exp((double)scores[i] * experts->score_factor) / total;
        share *= trial->constants ? trial->constants[i] : 1;
        Estimate weight = {share, WEIGHT_VARIANCE * share * share};
        estimate_mlp(result, trial->matrices + i * EXPERT_MATRICES, experts->nonlinearity, input);
        for (size_t j = 0; j < trial->width; j++) {
            out[j] = estimate_sum(out[j], estimate_product(result[j], weight));
        }
    }
    test_free(result);
}

static void draw_scores(Trial *trial, const Mixture *mixture) {
    size_t count = mixture->tokens * mixture->experts;
    trial->extra_width = mixture->experts;
    trial->extras = side_draw_floats(trial->owner, &trial->random, count, 2);
    for (size_t i = 0; i < count; i++) {
        if (mixture->scores == SCORES_TIED) {
            trial->extras[i] = roundf(trial->extras[i]);
        } else if (mixture->scores == SCORES_SKEWED && i % mixture->experts % 5 == 1) {
            trial->extras[i] += 4;
        }
    }
}

static void run_mixture(uint64_t seed, Mixture mixture, WeightFormat format, WeightFormat down,
                        float input_size) {
    Trial trial = trial_start(seed, mixture.tokens, mixture.width, input_size,
                              mixture.experts * EXPERT_MATRICES);
    Experts experts = {.bank.count = mixture.experts,
                       .nonlinearity = seed % 2 ? NONLINEAR_GELU : NONLINEAR_SILU,
                       .chosen = mixture.chosen,
                       .score_factor = seed % 3 ? 1 : 0.4F,
                       .renormalize = draw_one_in(&trial.random, 2)};
    for (size_t i = 0; i < mixture.experts; i++) {
        trial_add_matrix(&trial, format, mixture.hidden, mixture.width, false);
        trial_add_matrix(&trial, format, mixture.hidden, mixture.width, false);
        trial_add_matrix(&trial, down, mixture.width, mixture.hidden, false);
    }
    if (draw_one_in(&trial.random, 2)) {
        trial.constant_count = mixture.experts;
        trial.constants = side_draw_floats(trial.owner, &trial.random, mixture.experts, 2);
    }
    draw_scores(&trial, &mixture);
    trial.output_widths[trial.output_count++] = mixture.width;
    trial.settings = &experts;
    trial.operate = route_and_run;
    trial.estimate = estimate_mixture;
    trial_run(&trial);
}

static void experts_run_in_each_format(void **state) {
    (void)state;
    for (size_t i = 0; i < FORMAT_COUNT; i += i < 6 || !gpu_is_slow() ? 1 : 13) {
        Random random = {.seed = i};
        WeightFormat format = format_at(i);
        WeightFormat down = i % 4 == 3 ? common_format() : format;
        Mixture mixture = {.tokens = draw_between(&random, 17, gpu_is_slow() ? 24 : 200),
                           .experts = draw_between(&random, 3, 6),
                           .chosen = draw_between(&random, 2, 3),
                           .width = draw_columns(&random, format, 150),
                           .hidden = draw_columns(&random, down, 150),
                           .scores = (Scores)(i % 3)};
        run_mixture(i, mixture, format, down, i % 5 ? 2 : 3e6F);
    }
}

static void any_number_of_experts_is_routed(void **state) {
    (void)state;
    static const Mixture mixtures[] = {
        {140, 2, 1, 64, 64, SCORES_SKEWED}, {12, 4, 4, 64, 64, SCORES_RANDOM},
        {9, 33, 5, 64, 64, SCORES_TIED},    {5, 256, 8, 64, 64, SCORES_RANDOM},
        {2, 70, 64, 64, 64, SCORES_TIED},   {4, 1030, 10, 64, 64, SCORES_SKEWED},
    };
    // Loading the last takes minutes under compute-sanitizer.
    size_t count = COUNT_OF(mixtures) - (gpu_is_slow() && !gpu_is_emulated());
    for (size_t i = 0; i < count; i++) {
        run_mixture(i, mixtures[i], common_format(), common_format(), 2);
    }
}

static void experts_of_real_shapes_run(void **state) {
    (void)state;
    static const Mixture mixtures[] = {
        {300, 10, 8, 2816, 704, SCORES_RANDOM},
        {520, 16, 4, 2048, 512, SCORES_SKEWED},
        {2100, 128, 8, 256, 128, SCORES_SKEWED},
    };
    if (gpu_is_slow()) {
        skip();
    }
    for (size_t i = 0; i < COUNT_OF(mixtures); i++) {
        run_mixture(i, mixtures[i], common_format(), common_format(), 2);
    }
}

int main(void) {
    gpu_require_card();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(experts_run_in_each_format),
        cmocka_unit_test(any_number_of_experts_is_routed),
        cmocka_unit_test(experts_of_real_shapes_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
