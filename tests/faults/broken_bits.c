// Linked into `apus_broken`, which breaks the same-bits promise in the way that BROKEN names.
#include <stdlib.h>

#include "models/loaded.h"
#include "models/picks.h"
#include "models/sequence.h"

#define UNEVEN_STEP 13

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names.
void __real_sequence_reject(Sequence *sequence, size_t count);
void __wrap_sequence_reject(Sequence *sequence, size_t count);
float *__real_model_step(Model *model, const Span *spans, size_t span_count, Error *error);
float *__wrap_model_step(Model *model, const Span *spans, size_t span_count, Error *error);
bool __real_model_step_picking(Model *model, const Span *spans, size_t span_count, Error *error);
bool __wrap_model_step_picking(Model *model, const Span *spans, size_t span_count, Error *error);

static bool is_broken(const char *part) {
    const char *named = getenv("BROKEN"); // NOLINT(concurrency-mt-unsafe): nothing sets it.
    return named && strcmp(named, part) == 0;
}

// Clears the whole page that the drafts were in, and so the keys and values before them too.
static void wipe_last_page(Sequence *sequence, StateKind kind) {
    const PageTable *table = &sequence->tables[kind];
    memset(table->pages[SIDE_HOST][table->count - 1], 0,
           sequence->model->sides[SIDE_HOST].page_sizes[table->coding][kind]);
}

void __wrap_sequence_reject(Sequence *sequence, size_t count) {
    __real_sequence_reject(sequence, count);
    if (count > 0 && is_broken("full")) {
        wipe_last_page(sequence, STATE_FULL);
    }
    if (count > 0 && is_broken("window")) {
        wipe_last_page(sequence, STATE_WINDOW);
    }
    if (is_broken("recurrent")) {
        sequence->drafts += count; // The next step adds the rejected ones to the state too.
    }
}

static void flip_lowest_bit(float *logit) {
    *(uint8_t *)logit ^= 1;
}

float *__wrap_model_step(Model *model, const Span *spans, size_t span_count, Error *error) {
    float *logits = __real_model_step(model, spans, span_count, error);
    if (logits && ((is_broken("chunks") && spans->outputs == UNEVEN_STEP) ||
                   (is_broken("threads") && model->options.threads == 2) ||
                   (is_broken("streaming") && model->experts))) {
        flip_lowest_bit(logits);
    }
    return logits;
}

bool __wrap_model_step_picking(Model *model, const Span *spans, size_t span_count, Error *error) {
    bool ok = __real_model_step_picking(model, spans, span_count, error);
    if (ok && is_broken("batching") && span_count > 1 && spans->outputs > 0) {
        flip_lowest_bit(model->logits);
    }
    return ok;
}
// NOLINTEND(bugprone-reserved-identifier)
