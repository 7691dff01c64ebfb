// Times the sampler on a 262,144-word vocabulary, in microseconds of this thread's CPU time.
#include <stdio.h>
#include <time.h>

#include "base/checked.h"
#include "base/gumbel.h"
#include "engine/logprobs.h"
#include "engine/penalties.h"
#include "engine/sampler.h"

enum {
    VOCABULARY = 262144,
    PROMPT_LENGTH = 4096,
    PICKS = 1000,
};

typedef struct {
    const char *name;
    size_t top_k;
    float temperature;
    float top_p;
    float min_p;
    bool penalties;
    bool logprobs;
} Case;

static const Case cases[] = {
    {"greedy", 0, 0, 1, 0, false, false},
    {"temperature 1", 0, 1, 1, 0, false, false},
    {"top-k 64", 64, 1, 1, 0, false, false},
    {"top-k 64, top-p 0.95", 64, 1, 0.95F, 0, false, false},
    {"top-k 64, top-p 0.95, penalties", 64, 1, 0.95F, 0, true, false},
    {"top-p 0.95", 0, 1, 0.95F, 0, false, false},
    {"min-p 0.05", 0, 1, 1, 0.05F, false, false},
    {"greedy, 20 logprobs", 0, 0, 1, 0, false, true},
};

static float logits[VOCABULARY];
static int32_t prompt[PROMPT_LENGTH];

static double thread_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

// A bell of the given deviation. A trained model's row also has a few `leaders` far above it.
static void fill_logits(float deviation, size_t leaders) {
    Random random = {.seed = 1};
    for (size_t token = 0; token < VOCABULARY; token++) {
        float bell = random_signed(&random) + random_signed(&random) + random_signed(&random);
        logits[token] = deviation * bell;
    }
    for (size_t i = 0; i < leaders; i++) {
        logits[random_below(&random, VOCABULARY)] = 20 - 2 * (float)elementary_log((double)i + 1);
    }
    for (size_t i = 0; i < PROMPT_LENGTH; i++) {
        prompt[i] = (int32_t)random_below(&random, VOCABULARY);
    }
}

static bool score(Error *error) {
    double normalizer;
    TokenScore top[20];
    return logprobs_normalizer(logits, VOCABULARY, &normalizer, error) &&
           logprobs_top(logits, VOCABULARY, normalizer, top, COUNT_OF(top)) == COUNT_OF(top);
}

static bool time_case(Budget *budget, Sampler *sampler, const Case *timed, Error *error) {
    Sampling sampling = {.temperature = timed->temperature,
                         .top_k = timed->top_k,
                         .top_p = timed->top_p,
                         .min_p = timed->min_p,
                         .repetition_penalty = timed->penalties ? 1.1F : 1,
                         .presence_penalty = timed->penalties ? 0.5F : 0};
    Penalties penalties;
    bool ok =
        penalties_init(&penalties, budget, &sampling, prompt, PROMPT_LENGTH, VOCABULARY, error);
    PickRule rule = sampler_rule(&sampling, VOCABULARY);
    double start = thread_seconds();
    for (size_t position = 0; ok && position < PICKS; position++) {
        int32_t token;
        penalties_apply(penalties_adjustments(&penalties), logits);
        ok = sampler_pick(sampler, rule, logits, gumbel_key(0, 0, position), &token, error);
        penalties_undo(penalties_adjustments(&penalties), logits);
        ok = ok && penalties_accept(&penalties, token, error) && (!timed->logprobs || score(error));
    }
    printf(" %8.0f", (thread_seconds() - start) / PICKS * 1e6);
    penalties_free(&penalties);
    return ok;
}

int main(void) {
    Budget budget;
    Error error = {0};
    budget_init(&budget, GIB);
    Sampler *sampler = sampler_create(&budget, VOCABULARY, &error);
    bool ok = sampler != NULL;
    printf("%-32s %8s %8s\n", "microseconds a token", "peaked", "flat");
    for (size_t i = 0; ok && i < COUNT_OF(cases); i++) {
        printf("%-32s", cases[i].name);
        fill_logits(2.5F, 200);
        ok = time_case(&budget, sampler, &cases[i], &error);
        fill_logits(1, 0);
        ok = ok && time_case(&budget, sampler, &cases[i], &error);
        printf("\n");
    }
    sampler_free(sampler);
    if (!ok) {
        fprintf(stderr, "%s\n", error.message);
    }
    return !ok;
}
