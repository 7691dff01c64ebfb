// The sampler, its noise and logprobs, beside plain double-precision references.
#include <stdlib.h>

#include "base/checked.h"
#include "base/gumbel.h"
#include "engine/logprobs.h"
#include "engine/penalties.h"
#include "engine/sampler.h"
#include "support/unit.h"

enum {
    LARGEST = 262144
};

static Budget budget;
static Error error;
static float logits[LARGEST];
static int32_t order[LARGEST];
static double chances[LARGEST];

static int by_logit_then_id(const void *a, const void *b) {
    int32_t left = *(const int32_t *)a;
    int32_t right = *(const int32_t *)b;
    return logits[left] == logits[right] ? left - right : logits[left] < logits[right] ? 1 : -1;
}

static void sort_tokens(size_t count) {
    for (size_t i = 0; i < count; i++) {
        order[i] = (int32_t)i;
    }
    qsort(order, count, sizeof *order, by_logit_then_id);
}

// transformers' warpers, one after another. False if a token is too near top-p's edge for float32.
static bool reference_chances(const Sampling *sampling, size_t count) {
    sort_tokens(count);
    size_t kept = sampling->top_k ? size_min(sampling->top_k, count) : count;
    double total = 0;
    memset(chances, 0, count * sizeof *chances);
    for (size_t i = 0; i < kept; i++) {
        chances[order[i]] =
            exp(((double)logits[order[i]] - logits[order[0]]) / sampling->temperature);
        total += chances[order[i]];
    }
    bool clear = true;
    double above = 1;
    double left = 1;
    for (size_t i = 1; i < kept; i++) {
        double *chance = &chances[order[i]];
        bool cut = sampling->top_p < 1 && above / total >= sampling->top_p;
        clear &= sampling->top_p == 1 || fabs(above / total - sampling->top_p) > 1e-6;
        above += *chance;
        *chance = cut || *chance < sampling->min_p ? 0 : *chance;
        left += *chance;
    }
    for (size_t i = 0; i < count; i++) {
        chances[i] /= left;
    }
    return clear;
}

static int32_t reference_pick(size_t count, uint64_t key) {
    int32_t winner = -1;
    double best = -INFINITY;
    for (size_t token = 0; token < count; token++) {
        double score = chances[token] > 0 ? log(chances[token]) + gumbel_noise(key, token) : best;
        if (score > best) {
            best = score;
            winner = (int32_t)token;
        }
    }
    return winner;
}

// Rows that are peaked or flat, with many ties or none, and with tokens ruled out.
static void fill_logits(Random *random, size_t count) {
    static const float spreads[] = {0, 0.5F, 3, 12, 60};
    float spread = spreads[random_below(random, COUNT_OF(spreads))];
    float shift = random_below(random, 2) ? 0 : 30 * random_signed(random);
    bool tied = random_below(random, 3) == 0;
    bool holes = random_below(random, 4) == 0;
    for (size_t i = 0; i < count; i++) {
        float logit = spread * (random_signed(random) + random_signed(random)) + shift;
        logits[i] = tied ? roundf(logit) : logit;
        logits[i] = holes && i != count / 2 && random_below(random, 2) ? -INFINITY : logits[i];
    }
}

static int32_t pick(Sampler *sampler, const Sampling *sampling, size_t count, uint64_t key) {
    int32_t token = -1;
    PickRule rule = sampler_rule(sampling, count);
    assert_ok(sampler_pick(sampler, rule, logits, key, &token, &error), &error);
    return token;
}

static void picks_equal_the_reference(void **state) {
    (void)state;
    static const size_t sizes[] = {1, 2, 63, 64, 65, 257, 1000, 5003};
    static const size_t top_ks[] = {0, 0, 0, 1, 2, 5, 64, 900, 100000};
    static const float temperatures[] = {1, 1, 0.7F, 0.05F, 4};
    static const float top_ps[] = {1, 1, 0.95F, 0.61F, 0.13F, 0};
    static const float min_ps[] = {0, 0, 0, 0.05F, 0.4F, 1};
    Random random = {.seed = 1};
    size_t compared = 0;
    for (size_t round = 0; round < 2000; round++) {
        size_t count = round % 400 ? sizes[random_below(&random, COUNT_OF(sizes))] : LARGEST;
        Sampling sampling = SAMPLING_NEUTRAL;
        sampling.temperature = temperatures[random_below(&random, COUNT_OF(temperatures))];
        sampling.top_k = top_ks[random_below(&random, COUNT_OF(top_ks))];
        sampling.top_p = top_ps[random_below(&random, COUNT_OF(top_ps))];
        sampling.min_p = min_ps[random_below(&random, COUNT_OF(min_ps))];
        Sampler *sampler = sampler_create(&budget, count, &error);
        assert_ok(sampler, &error);
        fill_logits(&random, count);
        bool clear = reference_chances(&sampling, count);
        for (size_t position = 0; clear && position < 6; position++, compared++) {
            uint64_t key = gumbel_key(round, 0, position);
            assert_int_equal(pick(sampler, &sampling, count, key), reference_pick(count, key));
        }
        sampling.temperature = 0;
        assert_int_equal(pick(sampler, &sampling, count, 0), order[0]);
        sampler_free(sampler);
    }
    assert_true(compared > 11000);
}

// The statistic's mean is its degrees of freedom, and its variance twice that.
static void assert_fits(const size_t *counts, const double *expected, size_t cells, size_t draws) {
    double chi_square = 0;
    double freedom = -1;
    for (size_t i = 0; i < cells; i++) {
        if (expected[i] == 0) {
            assert_int_equal(counts[i], 0);
            continue;
        }
        double mean = expected[i] * (double)draws;
        chi_square += ((double)counts[i] - mean) * ((double)counts[i] - mean) / mean;
        freedom++;
    }
    assert_true(freedom >= 10);
    assert_true(fabs(chi_square - freedom) < 4 * sqrt(2 * freedom));
}

static void samples_follow_the_distribution(void **state) {
    (void)state;
    enum {
        COUNT = 150,
        DRAWS = 60000
    };
    static const Sampling settings[] = {
        {.temperature = 1, .top_p = 1},
        {.temperature = 0.8F, .top_k = 40, .top_p = 0.9F},
        {.temperature = 1.5F, .top_p = 0.7F, .min_p = 0.2F},
    };
    Random random = {.seed = 2};
    for (size_t i = 0; i < COUNT; i++) {
        logits[i] = 2 * random_signed(&random);
    }
    Sampler *sampler = sampler_create(&budget, COUNT, &error);
    assert_ok(sampler, &error);
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        size_t counts[COUNT] = {0};
        assert_true(reference_chances(&settings[i], COUNT));
        for (size_t draw = 0; draw < DRAWS; draw++) {
            // Each setting counts up a different part of the key.
            uint64_t key = gumbel_key(i == 0 ? draw : 7, i == 1 ? draw : 0, i == 2 ? draw : 9);
            counts[pick(sampler, &settings[i], COUNT, key)]++;
        }
        assert_fits(counts, chances, COUNT, DRAWS);
    }
    sampler_free(sampler);
}

// Two tokens of one block share a draw, and must still be independent Gumbel variables.
static void noise_is_independent_and_bounded(void **state) {
    (void)state;
    enum {
        SIDE = 12,
        CELLS = SIDE * SIDE,
        DRAWS = 400000
    };
    size_t counts[CELLS] = {0};
    for (size_t draw = 0; draw < DRAWS; draw++) {
        uint64_t key = gumbel_key(3, 0, draw);
        size_t cell = 0;
        for (size_t token = 70; token < 72; token++) {
            double noise = gumbel_noise(key, token);
            assert_true(noise < gumbel_block_bound(gumbel_block_bits(key, token)));
            assert_true(noise < gumbel_token_bound(gumbel_block_bits(key, token), token));
            cell = cell * SIDE + (size_t)(exp(-exp(-noise)) * SIDE);
        }
        counts[cell]++;
    }
    for (size_t i = 0; i < CELLS; i++) {
        chances[i] = 1.0 / CELLS;
    }
    assert_fits(counts, chances, CELLS, DRAWS);
}

static void extreme_temperatures_still_sample(void **state) {
    (void)state;
    Sampler *sampler = sampler_create(&budget, 3, &error);
    assert_ok(sampler, &error);
    const float row[] = {-INFINITY, 5, 5.001F};
    memcpy(logits, row, sizeof row);
    const Sampling cold = {.temperature = 1e-44F, .top_p = 0.9F};
    const Sampling hot = {.temperature = 1e30F, .top_p = 0.9F};
    size_t counts[3] = {0};
    for (uint64_t key = 0; key < 100; key++) {
        assert_int_equal(pick(sampler, &cold, 3, key), 2);
        counts[pick(sampler, &hot, 3, key)]++;
    }
    assert_true(counts[0] == 0 && counts[1] > 25 && counts[2] > 25);
    sampler_free(sampler);
}

static void broken_logits_are_an_error(void **state) {
    (void)state;
    enum {
        COUNT = 130
    };
    Sampler *sampler = sampler_create(&budget, COUNT, &error);
    assert_ok(sampler, &error);
    PickRule neutral = sampler_rule(&SAMPLING_NEUTRAL, COUNT);
    int32_t token;
    double normalizer;
    for (size_t i = 0; i < (size_t)2 * COUNT; i++) {
        memset(logits, 0, COUNT * sizeof *logits);
        logits[i / 2] = i % 2 ? NAN : INFINITY;
        assert_false(sampler_pick(sampler, neutral, logits, 0, &token, &error));
        assert_false(logprobs_normalizer(logits, COUNT, &normalizer, &error));
        assert_non_null(strstr(error.message, "NaN"));
    }
    for (size_t i = 0; i < COUNT; i++) {
        logits[i] = -INFINITY;
    }
    assert_false(sampler_pick(sampler, neutral, logits, 0, &token, &error));
    assert_false(logprobs_normalizer(logits, COUNT, &normalizer, &error));
    sampler_free(sampler);
}

static void logprobs_equal_the_reference(void **state) {
    (void)state;
    Random random = {.seed = 4};
    for (size_t round = 0; round < 400; round++) {
        size_t count = round % 50 ? 1 + random_below(&random, round % 2 ? 30 : 3000) : LARGEST;
        fill_logits(&random, count);
        sort_tokens(count);
        double sum = 0;
        size_t possible = 0;
        for (size_t i = 0; i < count; i++) {
            sum += exp((double)logits[i] - logits[order[0]]);
            possible += logits[i] > -INFINITY;
        }
        double normalizer;
        assert_ok(logprobs_normalizer(logits, count, &normalizer, &error), &error);
        assert_true(fabs(normalizer - (logits[order[0]] + log(sum))) < 1e-6);

        TokenScore top[20];
        size_t wanted = random_below(&random, COUNT_OF(top) + 1);
        size_t found = logprobs_top(logits, count, normalizer, top, wanted);
        assert_int_equal(found, size_min(wanted, possible));
        for (size_t i = 0; i < found; i++) {
            assert_int_equal(top[i].token, order[i]);
            assert_true(top[i].logprob == (float)(logits[order[i]] - normalizer));
            assert_true(top[i].logprob <= 0);
        }
    }
}

// The bias, then repetition over the prompt and the reply, then the rest over the reply alone.
static void penalties_apply_in_order_and_undo(void **state) {
    (void)state;
    const LogitBias biases[] = {{6, 1}, {1, -8}, {6, 2}, {3, 2}, {7, -INFINITY}};
    const int32_t prompt[] = {2, 0, 1, 0};
    const int32_t reply[] = {5, 3, 5, 2, 5};
    const float before[] = {4, 4, -4, 4, 4, 4, 4, 4};
    const float after[] = {2, -8, -8.75F, 2.25F, 4, 0.75F, 7, -INFINITY};
    Sampling sampling = {.repetition_penalty = 2,
                         .presence_penalty = 0.5F,
                         .frequency_penalty = 0.25F,
                         .biases = biases,
                         .bias_count = COUNT_OF(biases)};
    Penalties penalties;
    assert_ok(penalties_init(&penalties, &budget, &sampling, prompt, COUNT_OF(prompt),
                             COUNT_OF(before), &error),
              &error);
    for (size_t i = 0; i < COUNT_OF(reply); i++) {
        assert_ok(penalties_accept(&penalties, reply[i], &error), &error);
    }
    memcpy(logits, before, sizeof before);
    penalties_apply(penalties_adjustments(&penalties), logits);
    assert_memory_equal(logits, after, sizeof after);
    penalties_undo(penalties_adjustments(&penalties), logits);
    assert_memory_equal(logits, before, sizeof before);
    penalties_free(&penalties);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(picks_equal_the_reference),
        cmocka_unit_test(samples_follow_the_distribution),
        cmocka_unit_test(noise_is_independent_and_bounded),
        cmocka_unit_test(extreme_temperatures_still_sample),
        cmocka_unit_test(broken_logits_are_an_error),
        cmocka_unit_test(logprobs_equal_the_reference),
        cmocka_unit_test(penalties_apply_in_order_and_undo),
    };
    budget_init(&budget, GIB);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
