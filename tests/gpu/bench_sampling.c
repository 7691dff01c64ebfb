// Times the GPU's choice of tokens from rows of 262,144 logits, in microseconds a step.
#include <stdio.h>

#include "base/checked.h"
#include "base/system.h"
#include "engine/sampler.h"
#include "gpu/support/side.h"

#define VOCABULARY ((size_t)262144)
#define MOST_ROWS ((size_t)32)
#define PENALIZED ((size_t)2048)
// In one graph, so that its launch and the wait for it count for little.
#define PICKS_A_STEP ((size_t)24)
#define STEPS 12

typedef struct {
    const char *name;
    Sampling sampling;
    bool penalties;
    bool logprobs;
} Case;

static const Case CASES[] = {
    {.name = "greedy"},
    {"temperature 1", .sampling = {.temperature = 1, .top_p = 1}},
    {"top-k 64", .sampling = {.temperature = 1, .top_k = 64, .top_p = 1}},
    {"top-k 64, top-p 0.95", .sampling = {.temperature = 1, .top_k = 64, .top_p = 0.95F}},
    {"top-k 64, top-p 0.95, penalties",
     {.temperature = 1, .top_k = 64, .top_p = 0.95F},
     .penalties = true},
    {"top-p 0.95", .sampling = {.temperature = 1, .top_p = 0.95F}},
    {"min-p 0.05", .sampling = {.temperature = 1, .top_p = 1, .min_p = 0.05F}},
    {"greedy, 20 logprobs", .logprobs = true},
};

static PickRequest requests[MOST_ROWS];
static Adjustment adjustments[PENALIZED];

// The rows of bench_sampler: a bell, and in a peaked row a few `leaders` far above it.
static float *upload_logits(Side *gpu, float deviation, size_t leaders) {
    Random random = {.seed = 1};
    float *logits = side_alloc_host(gpu, MOST_ROWS * VOCABULARY * sizeof *logits);
    for (size_t i = 0; i < MOST_ROWS * VOCABULARY; i++) {
        float bell = random_signed(&random) + random_signed(&random) + random_signed(&random);
        logits[i] = deviation * bell;
    }
    for (size_t i = 0; i < MOST_ROWS * leaders; i++) {
        size_t token = random_below(&random, VOCABULARY);
        logits[i / leaders * VOCABULARY + token] = 20 - 2 * logf((float)(i % leaders + 1));
    }
    return side_upload(gpu, logits, MOST_ROWS * VOCABULARY * sizeof *logits);
}

static void pick_step(Side *side, const void *picking) {
    for (size_t i = 0; i < PICKS_A_STEP; i++) {
        OPERATE(side, pick, picking);
    }
}

// The mean over several seeds, since the noise decides how often top-p draws again.
static double time_case(Side *gpu, const Picking *picking, const Case *timed) {
    double start = 0;
    for (int step = -2; step < STEPS; step++) {
        start = step == 0 ? system_seconds() : start;
        for (size_t row = 0; row < picking->rows; row++) {
            requests[row] = (PickRequest){
                .rule = sampler_rule(&timed->sampling, VOCABULARY),
                .adjustments = {adjustments, timed->penalties ? PENALIZED : 0, {1.1F, 0.5F, 0}},
                .seed = (uint64_t)step,
                .position = (uint32_t)row,
                .choices = 1,
                .scored = timed->logprobs,
                .likely_count = PICK_MOST_LIKELY};
        }
        side_run(gpu, pick_step, picking);
    }
    return (system_seconds() - start) / (STEPS * PICKS_A_STEP) * 1e6;
}

int main(void) {
    gpu_require_card();
    Side *gpu = side_open(SIDE_GPU);
    for (size_t i = 0; i < PENALIZED; i++) {
        adjustments[i] = (Adjustment){(int32_t)(i * (VOCABULARY / PENALIZED)), .seen = 1};
    }
    float *kinds[] = {upload_logits(gpu, 2.5F, 200), upload_logits(gpu, 1, 0)};
    Picking picking = {.rows = MOST_ROWS,
                       .vocabulary = VOCABULARY,
                       .requests = requests,
                       .scores = side_alloc(gpu, MOST_ROWS * sizeof(RowScore)),
                       .picks = side_alloc(gpu, MOST_ROWS * sizeof(TokenLogit))};
    side_rehearse(gpu, pick_step, &picking);
    printf("%-32s %10s %10s %10s %10s\n", "microseconds a step", "1 peaked", "1 flat", "32 peaked",
           "32 flat");
    for (const Case *timed = CASES; timed < CASES + COUNT_OF(CASES); timed++) {
        printf("%-32s", timed->name);
        for (size_t column = 0; column < 4; column++) {
            picking.logits = kinds[column % 2];
            picking.rows = column < 2 ? 1 : MOST_ROWS;
            printf(" %10.1f", time_case(gpu, &picking, timed));
        }
        printf("\n");
    }
    side_close(gpu);
    return 0;
}
