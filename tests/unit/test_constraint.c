// Constraints in the engine, beside a plain loop that masks every row.
#include <math.h>

#include "base/checked.h"
#include "base/gumbel.h"
#include "engine/sampler.h"
#include "support/engine_rig.h"
#include "support/unit.h"

enum {
    PROMPT = 50,
    REPLY = 24,
    FORCED_PLACE = 5,
    FORCED_TOKEN = 7,
    FREE_PLACE = 9,
};

// It allows a third of the tokens, which depend on all before them.
typedef struct {
    Constraint constraint;
    size_t length;
    uint64_t history;
    uint64_t mask[TINY_VOCABULARY / 64 + 1];
} Thirds;

static Error error;

static bool has_token(const Thirds *thirds, int32_t token) {
    if (thirds->length == FORCED_PLACE) {
        return token == FORCED_TOKEN;
    }
    return thirds->length == FREE_PLACE || random_at(thirds->history, token) % 3 == 0;
}

static bool reserve(Constraint *self, Error *failure) {
    (void)self;
    (void)failure;
    return true;
}

static void shrink(Constraint *self) {
    (void)self;
}

static int32_t forced(const Constraint *self) {
    return ((const Thirds *)self)->length == FORCED_PLACE ? FORCED_TOKEN : CONSTRAINT_UNFORCED;
}

static bool allows(Constraint *self, int32_t token, bool *allowed, Error *failure) {
    (void)failure;
    *allowed = has_token((Thirds *)self, token);
    return true;
}

static bool find_mask(Constraint *self, const uint64_t **mask, Error *failure) {
    (void)failure;
    Thirds *thirds = (Thirds *)self;
    memset(thirds->mask, 0, sizeof thirds->mask);
    for (int32_t token = 0; token < TINY_VOCABULARY; token++) {
        thirds->mask[token / 64] |= (uint64_t)has_token(thirds, token) << (token % 64);
    }
    *mask = thirds->length == FREE_PLACE ? NULL : thirds->mask;
    return true;
}

static bool accept_token(Constraint *self, int32_t token, Error *failure) {
    (void)failure;
    Thirds *thirds = (Thirds *)self;
    thirds->history = random_at(thirds->history, token);
    thirds->length++;
    return true;
}

static void free_state(Constraint *self) {
    budget_free(self);
}

static Constraint *start(const ConstraintSource *self, Budget *budget, Error *failure) {
    static const ConstraintCalls CALLS = {reserve,   shrink,       forced,    allows,
                                          find_mask, accept_token, free_state};
    (void)self;
    Constraint *constraint = budget_alloc(budget, sizeof(Thirds), failure);
    if (constraint) {
        constraint->calls = &CALLS;
    }
    return constraint;
}

static const ConstraintSource THIRDS = {start};

static void check_choice(Rig *cold, const JobRequest *request, const Answer *answer,
                         size_t choice) {
    Sampler *sampler = sampler_create(&cold->budget, TINY_VOCABULARY, &error);
    Span span = {.sequence = sequence_create(cold->model, &error),
                 .tokens = request->prompt,
                 .count = PROMPT,
                 .outputs = 1};
    assert_ok(sampler && span.sequence, &error);
    Thirds thirds = {0};
    int32_t token;
    assert_int_equal(answer->counts[choice], REPLY);
    for (size_t i = 0; i < REPLY; i++) {
        float *logits = model_step(cold->model, &span, 1, &error);
        double normalizer = 0;
        assert_ok(logits && logprobs_normalizer(logits, TINY_VOCABULARY, &normalizer, &error),
                  &error);
        for (int32_t other = 0; other < TINY_VOCABULARY; other++) {
            logits[other] = has_token(&thirds, other) ? logits[other] : -INFINITY;
        }
        assert_ok(sampler_pick(sampler, sampler_rule(&request->sampling, TINY_VOCABULARY), logits,
                               gumbel_key(request->sampling.seed, choice, PROMPT + i), &token,
                               &error),
                  &error);
        TokenScore expected = logprobs_score((TokenLogit){token, logits[token]}, normalizer);
        assert_memory_equal(&answer->tokens[choice][i], &expected, sizeof expected);
        accept_token(&thirds.constraint, token, &error);
        span.tokens = &token;
        span.count = 1;
    }
    sequence_free(span.sequence);
    sampler_free(sampler);
}

static const struct {
    float temperature;
    uint32_t top_k;
    float top_p;
    float min_p;
} RULES[] = {{0, 2, 1, 0}, {0.7F, 0, 1, 0}, {1, 4, 1, 0}, {1, 0, 0.3F, 0}, {1, 0, 1, 0.5F}};

static JobRequest request_with_rule(const int32_t *prompt, size_t rule) {
    JobRequest request = rig_request(prompt, PROMPT, REPLY);
    request.sampling.temperature = RULES[rule].temperature;
    request.sampling.top_k = RULES[rule].top_k;
    request.sampling.top_p = RULES[rule].top_p;
    request.sampling.min_p = RULES[rule].min_p;
    request.choices = RIG_MOST_CHOICES;
    request.constraint = &THIRDS;
    return request;
}

static void replies_are_those_of_masked_rows(void **state) {
    (void)state;
    Rig rig;
    Rig cold;
    rig_open(&rig, KIND_PLAIN, (RigOptions){.prefill_size = 64, .room = 2048});
    rig_load(&cold, KIND_PLAIN, (RigOptions){.prefill_size = 64});
    int32_t prompt[PROMPT];
    invent_tokens(prompt, PROMPT, 1);
    Job *jobs[COUNT_OF(RULES)];
    for (size_t i = 0; i < COUNT_OF(RULES); i++) {
        JobRequest request = request_with_rule(prompt, i);
        jobs[i] = engine_submit(rig.engine, &request, &error);
        assert_ok(jobs[i], &error);
    }
    for (size_t i = 0; i < COUNT_OF(RULES); i++) {
        JobRequest request = request_with_rule(prompt, i);
        Answer answer;
        assert_ok(read_answer(jobs[i], SIZE_MAX, &answer, &error), &error);
        for (size_t choice = 0; choice < RIG_MOST_CHOICES; choice++) {
            check_choice(&cold, &request, &answer, choice);
        }
    }
    rig_close(&cold);
    rig_close(&rig);
}

static void a_mask_that_leaves_nothing_is_an_error(void **state) {
    (void)state;
    Budget budget;
    budget_init(&budget, MIB);
    Sampler *sampler = sampler_create(&budget, 3, &error);
    assert_ok(sampler, &error);
    const float logits[] = {1, -INFINITY, 2};
    assert_null(sampler_mask(sampler, logits, &(uint64_t){2}, &error));
    assert_non_null(strstr(error.message, "logit_bias"));
    sampler_free(sampler);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(replies_are_those_of_masked_rows),
        cmocka_unit_test(a_mask_that_leaves_nothing_is_an_error),
    };
    return cmocka_run_group_tests(tests, rig_set_up, rig_tear_down);
}
