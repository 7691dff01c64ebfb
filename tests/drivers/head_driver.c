// Drafts greedily after a prompt and the model's next token, and writes the logits as float32:
// [DEPTH][WAYS][vocabulary]. The ways are sequences that came by their state differently.
// Usage: head_driver MODEL HEAD|- BITS GPU_LAYERS TOKEN...
#include <stdio.h>
#include <stdlib.h>

#include "base/checked.h"
#include "models/drafters/drafts.h"

#define DEPTH 3
#define WAYS 2
#define FIRST_TOKEN 5 // Among the arguments.
#define MOST_TOKENS 256
#define PREFILL_SIZE 37

typedef struct {
    Model *model;
    int32_t tokens[MOST_TOKENS + DEPTH]; // The prompt, and zeros.
    size_t length;
    Sequence *sequences[WAYS];
    DraftRow rows[WAYS];
    Error error;
} Run;

static int32_t best_token(const Run *run, const float *logits) {
    size_t best = 0;
    for (size_t i = 1; i < model_info(run->model)->vocabulary; i++) {
        best = logits[i] > logits[best] ? i : best;
    }
    return (int32_t)best;
}

// Returns the last token's logits.
static const float *read_up_to(Run *run, Sequence *sequence, size_t end) {
    const float *logits = NULL;
    for (size_t past = 0; past < end && (logits || past == 0); past += PREFILL_SIZE) {
        size_t count = size_min(PREFILL_SIZE, end - past);
        Span span = {.sequence = sequence,
                     .tokens = run->tokens + past,
                     .count = count,
                     .outputs = past + count == end};
        logits = model_step(run->model, &span, 1, &run->error);
    }
    return logits;
}

// The prompt's last token comes as a draft that stands, before two that do not. Then it forks.
static Sequence *read_by_drafts(Run *run) {
    Sequence *sequence = sequence_create(run->model, &run->error);
    Span span = {sequence, run->tokens + run->length - 2, 1 + DEPTH, 1 + DEPTH, .drafts = DEPTH};
    Sequence *fork = NULL;
    if (sequence && read_up_to(run, sequence, run->length - 2) &&
        model_step(run->model, &span, 1, &run->error)) {
        sequence_reject(sequence, DEPTH - 1);
        fork = sequence_fork(sequence, &run->error);
    }
    sequence_free(sequence);
    return fork;
}

static bool read_prompt(Run *run) {
    run->sequences[0] = read_by_drafts(run);
    run->sequences[1] = run->sequences[0] ? sequence_create(run->model, &run->error) : NULL;
    const float *logits =
        run->sequences[1] ? read_up_to(run, run->sequences[1], run->length) : NULL;
    for (size_t way = 0; logits && way < WAYS; way++) {
        run->rows[way] = (DraftRow){run->sequences[way], .token = best_token(run, logits)};
    }
    return logits != NULL;
}

static bool draft_once(Run *run) {
    for (size_t way = 0; way < WAYS; way++) {
        model_pick_requests(run->model)[way] = (PickRequest){.choices = 1};
    }
    if (!model_draft(run->model, run->rows, WAYS, &run->error)) {
        return false;
    }
    for (size_t way = 0; way < WAYS; way++) {
        const float *logits = model_fetch_row(run->model, way, &run->error);
        if (!logits) {
            return false;
        }
        fwrite(logits, sizeof *logits, model_info(run->model)->vocabulary, stdout);
        run->rows[way].token = best_token(run, logits);
        run->rows[way].depth++;
        run->rows[way].previous = way;
    }
    return true;
}

int main(int argc, char **argv) {
    if (argc < FIRST_TOKEN + DEPTH || argc > FIRST_TOKEN + MOST_TOKENS) {
        return 2;
    }
    Run run = {.length = (size_t)argc - FIRST_TOKEN};
    for (size_t i = 0; i < run.length; i++) {
        run.tokens[i] = (int32_t)strtol(argv[FIRST_TOKEN + i], NULL, 10);
    }
    ModelOptions options = {.threads = 1,
                            .kv_bits = 32,
                            .prefill_size = PREFILL_SIZE,
                            .context = MOST_TOKENS + DEPTH + 1,
                            .most_drafts = DEPTH,
                            .mtp = true,
                            .mtp_model = strcmp(argv[2], "-") == 0 ? NULL : argv[2],
                            .mtp_bits = strtoul(argv[3], NULL, 10),
                            .gpu_layers = strtoul(argv[4], NULL, 10)};
    options.device = options.gpu_layers > 0 ? "cuda" : "cpu";
    Budget budget;
    budget_init(&budget, 4096 * MIB);
    run.model = model_load(&budget, argv[1], &options, &(Log){0}, &run.error);
    bool ok = run.model && read_prompt(&run);
    for (size_t depth = 0; ok && depth < DEPTH; depth++) {
        ok = draft_once(&run);
    }
    if (!ok) {
        fprintf(stderr, "%s\n", run.error.message);
    }
    for (size_t way = 0; way < WAYS; way++) {
        sequence_free(run.sequences[way]);
    }
    model_free(run.model);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
