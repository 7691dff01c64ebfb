// A head's two passes: following a step, and drafting.
//
// A sequence's last full-attention page starts with the final hidden state of its last token. A
// head that keeps keys and values is one more layer of those pages. Its slot N pairs the state of
// token N with the embedding of token N + 1, so it lags the model by one. A saved page that two
// texts share may thus have the other's last slot, which at worst costs a draft.
#include "models/drafters/drafts.h"

#include "base/checked.h"
#include "models/blocks/ends.h"
#include "models/loaded.h"
#include "models/sequence.h"

static RowMove *move_list(const DraftHead *head, size_t list) {
    return head->moves + list * head->capacity;
}

// Where the page of `slot` keeps its hidden state. A dry step has no pages.
static float *kept_hidden(const Row *row, size_t slot) {
    void *const *pages = row->pages[STATE_FULL];
    return pages ? pages[slot / KV_PAGE_TOKENS] : NULL;
}

// The target's, as the head's side reaches it.
static Matrix embedding_of(const DraftHead *head) {
    const Network *target = head->network.target;
    const DeclaredWeight *weight = target->weights;
    while (weight->matrix != target->embedding) {
        weight = weight->next;
    }
    Matrix table = *weight->matrix;
    table.on_host = weight->side != head->side;
    return table;
}

static void add_row(DraftHead *head, Step *step, Row row, const float *hidden) {
    const HeadNetwork *shape = head->network.as_head;
    size_t index = step->row_count++;
    float *joined = shape->joined + index * 2 * shape->width;
    row.pages[STATE_RECURRENT] = NULL;
    head->rows[index] = row;
    step->kv_codings |= 1U << row.coding;
    move_list(head, MOVES_HIDDEN)[index] = (RowMove){hidden, joined + shape->width};
    move_list(head, MOVES_EMBEDDED)[index] =
        (RowMove){shape->results + index * shape->width, joined};
}

// The hidden states go first: they may lie where the embeddings are about to.
static void join_inputs(const DraftHead *head, const Step *step) {
    const HeadNetwork *shape = head->network.as_head;
    Matrix embedding = embedding_of(head);
    size_t count = step->row_count;
    STEP_RUN(step, move_rows, move_list(head, MOVES_HIDDEN), count, shape->width,
             shape->hidden_norm);
    embed_rows(step, &embedding, shape->embedding_factor, shape->results);
    STEP_RUN(step, move_rows, move_list(head, MOVES_EMBEDDED), count, shape->width,
             shape->embedding_norm);
}

static void store_pairs(DraftHead *head, const Step *step) {
    size_t width = head->network.as_head->width;
    Step own = *step;
    own.rows = head->rows;
    own.row_count = 0;
    for (size_t i = 0; i < step->row_count; i++) {
        Row row = step->rows[i];
        if (row.slot == 0) {
            continue;
        }
        row.last_visible = --row.slot;
        bool continues = i > 0 && step->rows[i - 1].sequence == row.sequence;
        add_row(head, &own, row,
                continues ? head->hidden + (i - 1) * width : kept_hidden(&row, row.slot));
    }
    join_inputs(head, &own);
    head->network.as_head->store(&head->network, &own);
}

// A page may be saved whole, and become the last of another sequence.
static bool ends_page(const Step *step, size_t index) {
    const Row *row = &step->rows[index];
    return index + 1 == step->row_count || row[1].sequence != row->sequence ||
           row[1].slot % KV_PAGE_TOKENS == 0;
}

static void keep_latest(const DraftHead *head, const Step *step) {
    size_t width = head->network.as_head->width;
    RowMove *moves = move_list(head, MOVES_KEPT);
    size_t count = 0;
    for (size_t i = 0; i < step->row_count; i++) {
        const Row *row = &step->rows[i];
        if (ends_page(step, i)) {
            moves[count++] = (RowMove){head->hidden + i * width, kept_hidden(row, row->slot)};
        }
    }
    STEP_RUN(step, move_rows, moves, count, width, (Norm){0});
}

void draft_head_follow(void *model, const Step *step, Input hidden) {
    DraftHead *head = ((Model *)model)->draft_head;
    const HeadNetwork *shape = head->network.as_head;
    RowSum normed = {
        .term = hidden, .width = shape->width, .out = {head->hidden, false}, .factor = 1};
    STEP_RUN(step, sum_rows, &normed);
    if (shape->store) {
        store_pairs(head, step);
    }
    keep_latest(head, step);
    head->followed = step->rows;
    head->followed_count = step->is_dry ? 0 : step->row_count;
}

void draft_head_roll_back(const Sequence *sequence) {
    const Model *model = sequence->model;
    const DraftHead *head = model->draft_head;
    for (size_t i = 0; head && i < head->followed_count; i++) {
        const Row *row = &head->followed[i];
        size_t width = head->network.as_head->width;
        if (row->pages[STATE_FULL] == sequence->tables[STATE_FULL].pages[head->side] &&
            row->slot + 1 == sequence->length) {
            model->backend->copy(model->backend, kept_hidden(row, row->slot),
                                 head->hidden + i * width, width * sizeof(float));
        }
    }
}

static Step empty_pass(const Model *model, const Operations *operations) {
    const DraftHead *head = model->draft_head;
    return (Step){.side = head->side,
                  .backend = model->backend,
                  .operations = operations,
                  .rows = head->rows,
                  .logits = model->logits};
}

static void run_pass(const DraftHead *head, Step *step) {
    step->output_count = step->row_count;
    join_inputs(head, step);
    head->network.as_head->draft(&head->network, step);
}

// A GPU chooses its kernels by the number of rows, so both extremes are rehearsed.
void draft_head_rehearse(Model *model) {
    uint32_t slot = (uint32_t)(model->info.context - 1);
    const size_t counts[] = {1, model->info.max_outputs};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        Step step = empty_pass(model, model->backend->rehearsal);
        step.is_dry = true;
        step.kv_codings = (1U << KV_CODINGS) - 1;
        for (uint32_t number = 0; number < counts[i]; number++) {
            Row row = {.sequence = number,
                       .slot = slot,
                       .last_visible = slot,
                       .coding = model->info.kv_coding};
            add_row(model->draft_head, &step, row, NULL);
        }
        run_pass(model->draft_head, &step);
    }
}

// A head with a cache moves on with each draft. One without stays where the newest token will be.
static void add_draft(DraftHead *head, Step *step, const DraftRow *draft) {
    const HeadNetwork *shape = head->network.as_head;
    const Sequence *sequence = draft->sequence;
    size_t ahead = shape->store ? draft->depth : 0;
    Row row = {.token = draft->token,
               .sequence = (uint32_t)step->row_count,
               .position = (uint32_t)(sequence->length - sequence->lag + ahead),
               .slot = (uint32_t)(sequence->length - 1 + ahead)};
    row.last_visible = row.slot;
    row.coding = sequence_coding(sequence);
    for (StateKind kind = 0; kind < STATE_KINDS; kind++) {
        row.pages[kind] = sequence->tables[kind].pages[head->side];
    }
    add_row(head, step, row,
            draft->depth == 0 ? kept_hidden(&row, sequence->length - 1)
                              : shape->results + draft->previous * shape->width);
}

static bool check_rows(const ModelInfo *info, const DraftRow *rows, size_t count, Error *error) {
    if (!info->drafting_head || count == 0 || count > info->max_outputs) {
        return error_set(error, ERROR_INVALID, "drafting takes a head and 1 to %zu rows, not %zu",
                         info->max_outputs, count);
    }
    for (const DraftRow *row = rows; row < rows + count; row++) {
        if (row->token < 0 || (size_t)row->token >= info->vocabulary ||
            row->sequence->length == 0 || row->previous >= info->max_outputs) {
            return error_set(error, ERROR_INVALID, "a draft has no token to follow");
        }
    }
    return true;
}

bool model_draft(Model *model, const DraftRow *rows, size_t count, Error *error) {
    if (!check_rows(&model->info, rows, count, error)) {
        return false;
    }
    DraftHead *head = model->draft_head;
    Step step = empty_pass(model, model->backend->operations);
    for (const DraftRow *row = rows; row < rows + count; row++) {
        if (head->network.as_head->store &&
            !sequence_reserve(row->sequence, row->depth + 1, error)) {
            return false;
        }
        add_draft(head, &step, row);
    }
    run_pass(head, &step);
    pick_on_device(model, count);
    return model->backend->finish(model->backend, error);
}
