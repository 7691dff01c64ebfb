// Tokens that a GPU picks, against the host's sampler on the same logits.
#include "base/checked.h"
#include "base/gumbel.h"
#include "engine/logprobs.h"
#include "engine/penalties.h"
#include "engine/sampler.h"
#include "gpu/support/side.h"

#define MOST_ROWS ((size_t)6)
#define MOST_TOKENS ((size_t)262208)
#define ONE_OF(random, options) (options)[random_below(random, COUNT_OF(options))]

typedef struct {
    Side *gpu;
    Random random;
    float *logits; // The host's copy.
    Picking picking;
    PickRequest requests[MOST_ROWS];
    Penalties penalties[MOST_ROWS];
    RowScore scores[MOST_ROWS];
    TokenLogit picks[PICK_MOST_CHOICES * MOST_ROWS];
    size_t decided;
    size_t undecided;
} Rig;

static Error error;

static void pick_step(Side *side, const void *picking) {
    OPERATE(side, pick, picking);
}

static int open_rig(void **state) {
    static Rig rig;
    Side *gpu = side_open(SIDE_GPU);
    rig = (Rig){.gpu = gpu, .random = {.seed = 1}};
    rig.logits = side_alloc_host(gpu, 2 * MOST_ROWS * MOST_TOKENS * sizeof(float));
    rig.picking = (Picking){.logits = side_alloc(gpu, MOST_ROWS * MOST_TOKENS * sizeof(float)),
                            .rows = MOST_ROWS,
                            .vocabulary = MOST_TOKENS,
                            .requests = rig.requests,
                            .scores = side_alloc(gpu, sizeof rig.scores),
                            .picks = side_alloc(gpu, sizeof rig.picks)};
    side_rehearse(gpu, pick_step, &rig.picking);
    *state = &rig;
    return 0;
}

static void start_batch(Rig *rig, size_t rows, size_t vocabulary) {
    for (size_t row = 0; row < MOST_ROWS; row++) {
        penalties_free(&rig->penalties[row]);
    }
    rig->picking.rows = rows;
    rig->picking.vocabulary = vocabulary;
}

static int close_rig(void **state) {
    Rig *rig = *state;
    start_batch(rig, 0, 0);
    side_close(rig->gpu);
    return 0;
}

static float *row_of(const Rig *rig, size_t row) {
    return rig->logits + row * rig->picking.vocabulary;
}

// Peaked or flat, with many ties or none, with tokens ruled out, or rising or falling with the id.
static void draw_logits(Rig *rig, size_t row) {
    static const float spreads[] = {0, 0.5F, 1, 3, 12, 60};
    static const float slopes[] = {0, 0, 0, 0.01F, -0.01F};
    Random *random = &rig->random;
    float spread = ONE_OF(random, spreads);
    float slope = ONE_OF(random, slopes);
    float shift = random_below(random, 2) ? 0 : 30 * random_signed(random);
    bool tied = random_below(random, 3) == 0;
    bool holes = random_below(random, 4) == 0;
    size_t count = rig->picking.vocabulary;
    for (size_t i = 0; i < count; i++) {
        float bell = random_signed(random) + random_signed(random);
        float logit = spread * bell + shift + slope * (float)(i % 5000);
        bool is_hole = holes && i != count / 2 && (i / 100 % 2 || random_below(random, 2));
        row_of(rig, row)[i] = is_hole ? -INFINITY : tied ? roundf(logit) : logit;
    }
}

static Sampling draw_sampling(Random *random) {
    static const float temperatures[] = {0, 1, 1, 1, 0.7F, 0.05F, 4, 100, 1e-44F};
    static const size_t top_ks[] = {0, 0, 0, 0, 1, 2, 20, 64, PICK_MOST_TOP_K, 1000000};
    static const float top_ps[] = {1, 1, 0.951F, 0.9013F, 0.613F, 0.131F, 0};
    static const float min_ps[] = {0, 0, 0, 0.05F, 0.4F, 1};
    Sampling sampling = SAMPLING_NEUTRAL;
    sampling.temperature = ONE_OF(random, temperatures);
    sampling.top_k = ONE_OF(random, top_ks);
    sampling.top_p = ONE_OF(random, top_ps);
    sampling.min_p = ONE_OF(random, min_ps);
    return sampling;
}

static void ask(Rig *rig, size_t row, Sampling sampling, uint32_t choices) {
    Random *random = &rig->random;
    rig->requests[row] = (PickRequest){.rule = sampler_rule(&sampling, rig->picking.vocabulary),
                                       .choices = choices,
                                       .scored = choices == 0 || random_below(random, 2)};
    PickRequest *request = &rig->requests[row];
    request->seed = random_next(random);
    request->position = (uint32_t)random_below(random, 100000);
    request->first_choice = (uint32_t)random_below(random, 3);
    request->given = (int32_t)random_below(random, rig->picking.vocabulary);
    request->likely_count = (uint32_t)random_below(random, PICK_MOST_LIKELY + 1);
}

// The prompt is the first `seen` multiples of a prime, which are distinct if there is room.
static void penalize(Rig *rig, size_t row, size_t seen) {
    static int32_t prompt[MOST_TOKENS];
    Random *random = &rig->random;
    size_t vocabulary = rig->picking.vocabulary;
    for (size_t i = 0; i < seen; i++) {
        prompt[i] = (int32_t)(i * 7919 % vocabulary);
    }
    LogitBias biases[] = {{(int32_t)vocabulary - 1, 9}, {0, vocabulary > 1 ? -INFINITY : 1}};
    Sampling sampling = {.repetition_penalty = random_below(random, 2) ? 1.3F : 0.8F,
                         .presence_penalty = -1.5F,
                         .frequency_penalty = 0.3F,
                         .biases = biases,
                         .bias_count = COUNT_OF(biases)};
    Penalties *penalties = &rig->penalties[row];
    assert_ok(penalties_init(penalties, &rig->gpu->host_budget, &sampling, prompt, seen, vocabulary,
                             &error),
              &error);
    for (size_t i = 0; i < 40; i++) {
        int32_t token = (int32_t)random_below(random, size_min(vocabulary, 30));
        assert_ok(penalties_accept(penalties, token, &error), &error);
    }
    rig->requests[row].adjustments = penalties_adjustments(penalties);
}

// Also checks that the logits are left as they were.
static void run_batch(Rig *rig) {
    Backend *backend = rig->gpu->backend;
    const Picking *picking = &rig->picking;
    size_t count = picking->rows * picking->vocabulary;
    memset(rig->scores, 0x55, sizeof rig->scores);
    memset(rig->picks, 0x55, sizeof rig->picks);
    backend->copy(backend, picking->scores, rig->scores, sizeof rig->scores);
    backend->copy(backend, picking->picks, rig->picks, sizeof rig->picks);
    backend->copy(backend, picking->logits, rig->logits, count * sizeof(float));
    side_run(rig->gpu, pick_step, picking);
    backend->copy(backend, rig->scores, picking->scores, sizeof rig->scores);
    backend->copy(backend, rig->picks, picking->picks, sizeof rig->picks);
    backend->copy(backend, rig->logits + count, picking->logits, count * sizeof(float));
    assert_ok(backend->finish(backend, &error), &error);
    assert_same_bits(rig->logits + count, rig->logits, count);
}

static int32_t host_token(Rig *rig, size_t row, size_t nth) {
    const PickRequest *request = &rig->requests[row];
    int32_t token = request->given;
    if (request->choices > 0) {
        Sampler *sampler = sampler_create(&rig->gpu->host_budget, rig->picking.vocabulary, &error);
        assert_ok(sampler, &error);
        uint64_t key = gumbel_key(request->seed, request->first_choice + nth, request->position);
        penalties_apply(request->adjustments, row_of(rig, row));
        assert_ok(sampler_pick(sampler, request->rule, row_of(rig, row), key, &token, &error),
                  &error);
        penalties_undo(request->adjustments, row_of(rig, row));
        sampler_free(sampler);
    }
    return token;
}

static void check_tokens(Rig *rig, size_t row) {
    for (size_t nth = 0; nth < pick_count(&rig->requests[row]); nth++) {
        TokenLogit pick = rig->picks[nth * rig->picking.rows + row];
        if (pick.token == PICK_UNDECIDED) {
            rig->undecided++;
            continue;
        }
        rig->decided++;
        assert_int_equal(pick.token, host_token(rig, row, nth));
        assert_true(!rig->requests[row].scored || pick.logit == row_of(rig, row)[pick.token]);
    }
}

static void check_score(const Rig *rig, size_t row) {
    const RowScore *score = &rig->scores[row];
    const float *logits = row_of(rig, row);
    size_t vocabulary = rig->picking.vocabulary;
    double weight = 0;
    for (size_t i = 0; i < vocabulary; i++) {
        weight += exp((double)logits[i] - score->max);
    }
    // A logprob's bound in the manual.
    assert_true(score->weight >= 1 && fabs(log(score->weight / weight)) < 2e-6);

    TokenScore likely[PICK_MOST_LIKELY];
    size_t wanted = rig->requests[row].likely_count;
    size_t found = logprobs_top(logits, vocabulary, 0, likely, wanted);
    for (size_t i = 0; i < wanted; i++) {
        assert_true(score->likely[i].logit == (i < found ? likely[i].logprob : -INFINITY));
        assert_true(i >= found || score->likely[i].token == likely[i].token);
    }
}

static void check_batch(Rig *rig) {
    run_batch(rig);
    for (size_t row = 0; row < rig->picking.rows; row++) {
        check_tokens(rig, row);
        if (rig->requests[row].scored) {
            check_score(rig, row);
        }
    }
}

static void any_mix_of_settings_gives_the_hosts_tokens(void **state) {
    static const size_t sizes[] = {1, 3, 63, 64, 65, 1000, 4096, 4100, 9001, 70000};
    static const size_t real_sizes[] = {MOST_TOKENS, 262144, 248320, 50257};
    static const uint32_t choices[] = {0, 1, 1, 1, 3, 8};
    static const size_t seen[] = {0, 5, 300, 5000};
    Rig *rig = *state;
    Random *random = &rig->random;
    size_t rounds = gpu_is_slow() ? 30 : 400;
    for (size_t round = 0; round < rounds; round++) {
        bool is_real = round == 0 || (!gpu_is_slow() && round % 4 == 0);
        size_t vocabulary = is_real ? ONE_OF(random, real_sizes) : ONE_OF(random, sizes);
        start_batch(rig, 1 + random_below(random, MOST_ROWS), vocabulary);
        for (size_t row = 0; row < rig->picking.rows; row++) {
            draw_logits(rig, row);
            Sampling sampling = draw_sampling(random);
            ask(rig, row, sampling, ONE_OF(random, choices));
            if (vocabulary != 3 && random_below(random, 2)) {
                penalize(rig, row, ONE_OF(random, seen));
            }
        }
        check_batch(rig);
    }
    print_message("%zu decided, %zu left to the host\n", rig->decided, rig->undecided);
    assert_true(rig->decided > 3 * rounds && rig->undecided * 100 < rig->decided);
}

static void one_row_starts_the_most_choices(void **state) {
    Rig *rig = *state;
    start_batch(rig, 2, 500);
    for (size_t row = 0; row < 2; row++) {
        for (size_t i = 0; i < 500; i++) {
            row_of(rig, row)[i] = random_signed(&rig->random);
        }
        ask(rig, row, SAMPLING_NEUTRAL, row ? PICK_MOST_CHOICES : 1);
    }
    check_batch(rig);
    assert_true(rig->decided >= PICK_MOST_CHOICES);
}

// Two noisy scores are made equal but for the rounding of a logit, and so are top-p and a weight.
static void close_calls_are_left_to_the_host(void **state) {
    Rig *rig = *state;
    start_batch(rig, 2, 200);
    for (size_t i = 0; i < 400; i++) {
        rig->logits[i] = -INFINITY;
    }
    ask(rig, 0, SAMPLING_NEUTRAL, 1);
    const PickRequest *request = &rig->requests[0];
    uint64_t key = gumbel_key(request->seed, request->first_choice, request->position);
    row_of(rig, 0)[7] = (float)-gumbel_noise(key, 7);
    row_of(rig, 0)[150] = (float)-gumbel_noise(key, 150);

    ask(rig, 1, (Sampling){.temperature = 1, .top_p = 0.5F}, 20);
    row_of(rig, 1)[3] = 1;
    row_of(rig, 1)[90] = 1;
    check_batch(rig);
    assert_int_equal(rig->picks[0].token, PICK_UNDECIDED);
    assert_true(rig->decided > 3 && rig->undecided > 3);
}

static void broken_rows_are_left_to_the_host(void **state) {
    static const float broken[] = {NAN, -NAN, INFINITY, FLT_MAX, -INFINITY};
    Rig *rig = *state;
    size_t vocabulary = 4999;
    start_batch(rig, COUNT_OF(broken), vocabulary);
    for (size_t round = 0; round < 4; round++) {
        for (size_t row = 0; row < COUNT_OF(broken); row++) {
            for (size_t i = 0; i < vocabulary; i++) {
                row_of(rig, row)[i] = broken[row] == -INFINITY ? -INFINITY : 1;
            }
            row_of(rig, row)[round * (vocabulary - 1) / 3] = broken[row];
            ask(rig, row, draw_sampling(&rig->random), 1);
            rig->requests[row].scored = true;
        }
        run_batch(rig);
        for (size_t row = 0; row < COUNT_OF(broken); row++) {
            assert_int_equal(rig->picks[row].token, PICK_UNDECIDED);
            assert_true(rig->scores[row].weight == 0);
        }
    }
}

// The last row has too large a top-k, and the one before finds no room for its adjustments.
static void scores_keep_their_bits_beyond_the_limits(void **state) {
    Rig *rig = *state;
    size_t vocabulary = PICK_MOST_ADJUSTMENTS / 2 + 1;
    start_batch(rig, 3, vocabulary);
    for (size_t row = 0; row < 3; row++) {
        for (size_t i = 0; i < vocabulary; i++) {
            row_of(rig, row)[i] = row ? rig->logits[i] : 4 * random_signed(&rig->random);
        }
        size_t top_k = PICK_MOST_TOP_K + row / 2;
        ask(rig, row, (Sampling){.temperature = 1, .top_k = top_k, .top_p = 1}, 1);
        rig->requests[row].scored = true;
        rig->requests[row].likely_count = PICK_MOST_LIKELY;
    }
    penalize(rig, 0, vocabulary);
    penalize(rig, 1, vocabulary);
    check_batch(rig);
    assert_true(rig->picks[0].token != PICK_UNDECIDED && rig->undecided == 2);
    RowScore in_batch[3];
    memcpy(in_batch, rig->scores, sizeof in_batch);
    rig->picking.rows = 1;
    run_batch(rig);
    for (size_t row = 0; row < 3; row++) {
        assert_memory_equal(&in_batch[row], rig->scores, sizeof(RowScore));
    }
}

#define RIGGED(test) cmocka_unit_test_setup_teardown(test, open_rig, close_rig)

int main(void) {
    gpu_require_card();
    const struct CMUnitTest tests[] = {
        RIGGED(any_mix_of_settings_gives_the_hosts_tokens),
        RIGGED(one_row_starts_the_most_choices),
        RIGGED(close_calls_are_left_to_the_host),
        RIGGED(broken_rows_are_left_to_the_host),
        RIGGED(scores_keep_their_bits_beyond_the_limits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
