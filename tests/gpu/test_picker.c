// A model's steps that leave their logits on the GPU, against those that bring them to the host.
#include "base/checked.h"
#include "base/gumbel.h"
#include "engine/penalties.h"
#include "engine/picker.h"
#include "gpu/support/side.h"
#include "support/tiny_checkpoint.h"

#define OUTPUTS ((size_t)5)
// The device's normalizer is within 2e-6 and the host's within 1e-6, and then both are rounded.
#define LOGPROB_TOLERANCE 4e-6

static const int32_t TOKENS[] = {5, 270, 33, 8, 199, 64, 12};

static Budget budget;
static Error error;

// So large a logit makes the device leave the row to the host.
static Adjustment huge_bias = {.token = 41, .bias = 1e35F};
static Adjustment penalized[] = {{.token = 2, .bias = 3}, {.token = 290, .bias = 4, .seen = 1}};

static void fill_requests(PickRequest *requests, uint64_t seed) {
    Sampling filtered = {.temperature = 0.8F, .top_k = 20, .top_p = 0.9F};
    PickRule rule = sampler_rule(&filtered, TINY_VOCABULARY);
    requests[0] = (PickRequest){.given = 17, .scored = true, .likely_count = 3};
    requests[1] = (PickRequest){.choices = 1};
    requests[2] = (PickRequest){rule, {&huge_bias, 1, {1, 0, 0}}, .choices = 2, .scored = true};
    requests[3] = (PickRequest){rule, .seed = seed, .position = 9, .first_choice = 2, .choices = 1};
    requests[4] = (PickRequest){rule,           {penalized, 2, {1.2F, 0, 0}},    seed, .choices = 4,
                                .scored = true, .likely_count = PICK_MOST_LIKELY};
}

static void check_score(TokenScore score, const float *logits, double normalizer) {
    assert_true(fabs(score.logprob - (logits[score.token] - normalizer)) < LOGPROB_TOLERANCE);
}

static void check_output(Model *model, Sampler *sampler, size_t output, float *logits) {
    const PickRequest *request = model_pick_requests(model) + output;
    Picked picked;
    double normalizer;
    assert_ok(picker_read(model, sampler, output, NULL, &picked, &error), &error);
    assert_ok(logprobs_normalizer(logits, TINY_VOCABULARY, &normalizer, &error), &error);
    for (size_t nth = 0; nth < pick_count(request); nth++) {
        int32_t token = request->given;
        uint64_t key = gumbel_key(request->seed, request->first_choice + nth, request->position);
        penalties_apply(request->adjustments, logits);
        assert_ok(request->choices == 0 ||
                      sampler_pick(sampler, request->rule, logits, key, &token, &error),
                  &error);
        penalties_undo(request->adjustments, logits);
        assert_int_equal(picked.chosen[nth].token, token);
        assert_int_equal(model_picked_token(model, output, nth).token,
                         request->adjustments.list == &huge_bias ? PICK_UNDECIDED : token);
        if (request->scored) {
            check_score(picked.chosen[nth], logits, normalizer);
        }
    }
    TokenScore likely[PICK_MOST_LIKELY];
    size_t count = logprobs_top(logits, TINY_VOCABULARY, normalizer, likely, request->likely_count);
    assert_int_equal(picked.likely_count, count);
    for (size_t i = 0; i < count; i++) {
        assert_int_equal(picked.likely[i].token, likely[i].token);
        check_score(picked.likely[i], logits, normalizer);
    }
    const float *fetched = model_fetch_row(model, output, &error);
    assert_ok(fetched, &error);
    assert_same_bits(fetched, logits, TINY_VOCABULARY);
}

static void picks_are_those_of_the_whole_rows(void **state) {
    (void)state;
    TinyCheckpoint tiny;
    tiny_checkpoint_create(&tiny);
    ModelOptions options = {
        .device = "cuda", .prefill_size = 16, .known_tokens = 64, .known_sequences = OUTPUTS};
    Model *model = model_load(&budget, tiny.folder.text, &options, &(Log){0}, &error);
    assert_ok(model, &error);
    Sampler *sampler = sampler_create(&budget, TINY_VOCABULARY, &error);
    Span span = {.sequence = sequence_create(model, &error),
                 .tokens = TOKENS,
                 .count = COUNT_OF(TOKENS),
                 .outputs = OUTPUTS};
    assert_ok(sampler && span.sequence, &error);

    static float rows[OUTPUTS][TINY_VOCABULARY];
    float *logits = model_step(model, &span, 1, &error);
    assert_ok(logits, &error);
    memcpy(rows, logits, sizeof rows);
    memset(logits, 0, sizeof rows);
    // The later steps are replayed graphs, which must read each step's own requests.
    for (uint64_t seed = 0; seed < 4; seed++) {
        sequence_truncate(span.sequence, 0);
        fill_requests(model_pick_requests(model), seed);
        assert_ok(model_step_picking(model, &span, 1, &error), &error);
        for (size_t output = 0; output < OUTPUTS; output++) {
            check_output(model, sampler, output, rows[output]);
        }
    }
    sequence_free(span.sequence);
    sampler_free(sampler);
    model_free(model);
    tiny_checkpoint_remove(&tiny);
    assert_int_equal(budget.used, 0);
}

int main(void) {
    gpu_require_card();
    budget_init(&budget, 2 * GIB);
    const struct CMUnitTest tests[] = {cmocka_unit_test(picks_are_those_of_the_whole_rows)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
