#include "models/picks.h"

#include "base/checked.h"
#include "models/loaded.h"

static size_t answers_size(size_t rows, size_t picks_a_row) {
    return rows * (sizeof(RowScore) + picks_a_row * sizeof(TokenLogit));
}

static TokenLogit *picks_after(RowScore *scores, size_t rows) {
    return (TokenLogit *)(scores + rows);
}

static Picking picking_of(const Model *model, size_t rows) {
    const PickBuffers *buffers = &model->picks;
    return (Picking){.logits = model->logits,
                     .rows = rows,
                     .vocabulary = model->info.vocabulary,
                     .requests = buffers->requests,
                     .scores = buffers->device_answers,
                     .picks = picks_after(buffers->device_answers, rows)};
}

bool pick_buffers_take(Model *model, Budget *budget, Error *error) {
    PickBuffers *buffers = &model->picks;
    Backend *backend = model->backend;
    size_t rows = model->info.max_outputs;
    buffers->requests = budget_alloc(budget, rows * sizeof(PickRequest), error);
    if (!buffers->requests) {
        return false;
    }
    if (!backend->operations->pick || model->info.vocabulary > PICK_MOST_VOCABULARY) {
        return true;
    }
    size_t size = answers_size(rows, PICK_MOST_CHOICES);
    buffers->answers = budget_alloc(budget, size, error);
    buffers->device_answers = buffers->answers ? backend->alloc(backend, size, error) : NULL;
    if (!buffers->device_answers) {
        return false;
    }
    buffers->pinned = backend->pin(backend, buffers->answers, size);
    Picking largest = picking_of(model, rows);
    backend->rehearsal->pick(backend, &largest);
    return true;
}

void pick_buffers_release(Model *model) {
    PickBuffers *buffers = &model->picks;
    if (buffers->pinned) {
        model->backend->unpin(model->backend, buffers->answers);
    }
    if (buffers->device_answers) {
        model->backend->release(model->backend, buffers->device_answers);
    }
    budget_free(buffers->answers);
    budget_free(buffers->requests);
    *buffers = (PickBuffers){0};
}

PickRequest *model_pick_requests(Model *model) {
    return model->picks.requests;
}

void pick_on_device(Model *model, size_t rows) {
    PickBuffers *buffers = &model->picks;
    buffers->rows = rows;
    if (!buffers->answers || rows == 0) {
        return;
    }
    Backend *backend = model->backend;
    Picking picking = picking_of(model, rows);
    backend->operations->pick(backend, &picking);
    size_t most = 0;
    for (size_t row = 0; row < rows; row++) {
        most = size_max(most, pick_count(&buffers->requests[row]));
    }
    backend->copy(backend, buffers->answers, buffers->device_answers, answers_size(rows, most));
}

bool model_step_picking(Model *model, const Span *spans, size_t span_count, Error *error) {
    return model_run_step(model, spans, span_count, pick_on_device, error);
}

const RowScore *model_picked_score(const Model *model, size_t output) {
    const RowScore *scores = model->picks.answers;
    return scores && scores[output].weight > 0 ? &scores[output] : NULL;
}

TokenLogit model_picked_token(const Model *model, size_t output, size_t nth) {
    const PickBuffers *buffers = &model->picks;
    if (!buffers->answers) {
        return (TokenLogit){.token = PICK_UNDECIDED};
    }
    return picks_after(buffers->answers, buffers->rows)[nth * buffers->rows + output];
}

float *model_fetch_row(Model *model, size_t output, Error *error) {
    size_t start = output * model->info.vocabulary;
    if (!model->fetched_logits) {
        return model->logits + start;
    }
    Backend *backend = model->backend;
    backend->copy(backend, model->fetched_logits + start, model->logits + start,
                  model->info.vocabulary * sizeof(float));
    return backend->finish(backend, error) ? model->fetched_logits + start : NULL;
}
