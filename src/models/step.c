// From spans of tokens to the rows of one forward pass.
#include "base/checked.h"
#include "models/media_rows.h"
#include "models/sequence.h"

Step model_empty_step(Model *model) {
    Step step = {.output_rows = model->output_rows,
                 .output_indexes = model->output_indexes,
                 .logits = model->logits};
    for (Side side = 0; side < SIDE_COUNT; side++) {
        Backend *backend = model->sides[side].backend;
        step.sides[side].backend = backend;
        step.sides[side].operations = backend ? backend->operations : NULL;
        step.sides[side].rows = model->sides[side].rows;
        step.sides[side].window_rows = model->sides[side].window_rows;
    }
    return step;
}

// Only windows see ahead. Each list has the pages of its own layers alone, so that a GPU is sent no
// table twice.
static void add_two_way_row(ModelSide *side, size_t index, Row row) {
    side->window_rows[index] = row;
    side->window_rows[index].pages[STATE_FULL] = NULL;
    side->rows[index].last_visible = row.slot;
    side->rows[index].pages[STATE_WINDOW] = NULL;
}

void model_add_row(Model *model, Step *step, Row row, const Sequence *sequence, bool wants_logits) {
    row.coding = sequence ? sequence_coding(sequence) : model->info.kv_coding;
    step->kv_codings |= 1U << row.coding;
    for (Side side = 0; side < SIDE_COUNT; side++) {
        if (!model->sides[side].rows) {
            continue;
        }
        for (StateKind kind = 0; sequence && kind < STATE_KINDS; kind++) {
            row.pages[kind] = sequence->tables[kind].pages[side];
        }
        model->sides[side].rows[step->row_count] = row;
        if (step->is_two_way) {
            add_two_way_row(&model->sides[side], step->row_count, row);
        }
    }
    // The head is on the last side that has rows.
    if (wants_logits) {
        model->output_rows[step->output_count] = row;
        model->output_indexes[step->output_count++] = (uint32_t)step->row_count;
    }
    step->row_count++;
}

static bool check_spans(const Model *model, const Span *spans, size_t count, Error *error) {
    const ModelInfo *info = &model->info;
    size_t rows = 0;
    size_t outputs = 0;
    for (const Span *span = spans; span < spans + count; span++) {
        if (span->outputs > span->count) {
            return error_set(error, ERROR_INVALID,
                             "a span asks for more logits than it has tokens");
        }
        if (span->drafts > 0 && (span->drafts >= span->count || span->drafts > info->max_drafts)) {
            return error_set(error, ERROR_INVALID,
                             "a span may end in at most %zu drafts, after another token",
                             info->max_drafts);
        }
        for (size_t i = 0; i < span->count; i++) {
            if (span->tokens[i] < 0 || (size_t)span->tokens[i] >= info->vocabulary) {
                return error_set(error, ERROR_INVALID, "token %d is outside the vocabulary of %zu",
                                 span->tokens[i], info->vocabulary);
            }
        }
        if (!media_rows_check(model, span, error)) {
            return false;
        }
        rows += span->count;
        outputs += span->outputs;
    }
    if (rows == 0 || rows > info->max_rows || outputs > info->max_outputs) {
        return error_set(error, ERROR_INVALID,
                         "a step takes 1 to %zu rows and %zu outputs, not %zu and %zu",
                         info->max_rows, info->max_outputs, rows, outputs);
    }
    if (count > info->max_spans) {
        return error_set(error, ERROR_INVALID, "a step takes at most %zu sequences, not %zu",
                         info->max_spans, count);
    }
    return true;
}

static void add_rows(Model *model, Step *step, const Span *span, size_t number) {
    Row row = {.sequence = (uint32_t)number};
    MediaRows media = media_rows_of(model, span);
    for (size_t i = 0; i < span->count; i++) {
        row.token = span->tokens[i];
        row.slot = (uint32_t)(span->sequence->length + i);
        row.position = row.slot;
        row.last_visible = row.slot;
        row.is_draft = i + span->drafts >= span->count;
        row.replayed = (uint16_t)span->sequence->drafts;
        model_add_row(model, step, media_rows_place(&media, row), span->sequence,
                      i + span->outputs >= span->count);
    }
    row.slot++;
    row.position = row.slot;
    span->sequence->lag = row.slot - media_rows_place(&media, row).position;
}

bool model_run_step(Model *model, const Span *spans, size_t span_count, StepEnding *ending,
                    Error *error) {
    if (!check_spans(model, spans, span_count, error)) {
        return false;
    }
    Step step = model_empty_step(model);
    step.is_two_way = media_rows_are_two_way(model, spans, span_count);
    step.experts = model->experts ? expert_store_source(model->experts) : NULL;
    for (size_t i = 0; i < span_count; i++) {
        if (!sequence_reserve(spans[i].sequence, spans[i].count, error)) {
            sequence_truncate(spans[i].sequence, spans[i].sequence->length);
            return false;
        }
        add_rows(model, &step, &spans[i], i);
    }
    network_run(&model->network, &step);
    ending(model, step.output_count);
    bool ok = model->backend->finish(model->backend, error) &&
              (!model->experts || expert_store_check(model->experts, error));
    for (size_t i = 0; i < span_count; i++) {
        if (ok) {
            sequence_advance(spans[i].sequence, spans[i].count, spans[i].drafts);
        } else {
            sequence_truncate(spans[i].sequence, 0);
        }
    }
    return ok;
}

static void fetch_logits(Model *model, size_t outputs) {
    if (model->fetched_logits && outputs > 0) {
        model->backend->copy(model->backend, model->fetched_logits, model->logits,
                             outputs * model->info.vocabulary * sizeof(float));
    }
}

float *model_step(Model *model, const Span *spans, size_t span_count, Error *error) {
    float *logits = model->fetched_logits ? model->fetched_logits : model->logits;
    return model_run_step(model, spans, span_count, fetch_logits, error) ? logits : NULL;
}
