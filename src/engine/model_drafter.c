// A round first reads the tokens that the choice has gained, which gives the first draft. Each
// further draft takes one more step, shared by all choices.
#include "engine/model_drafter.h"

#include "base/checked.h"
#include "engine/draft_depth.h"
#include "engine/picker.h"

typedef struct {
    DraftMemory base;
    size_t start;       // The position of its sequences' first token.
    Sequence *sequence; // Of tokens that are certain, and then perhaps of `ahead`.
    Sequence *fork;     // Takes the drafts instead, if the model cannot rewind.
    size_t certain;
    int32_t ahead[DRAFT_MOST_TOKENS]; // The latest round's drafts.
} Reader;

typedef struct {
    Drafter base;
    Budget *budget;
    Model *model;
    Model *target;
    Sampler *sampler; // The two vocabularies may differ in their padding.
    int32_t *tokens;  // [context], of the step that is being gathered.

    size_t span_count;
    size_t row_count;
    Span spans[DEPTH_MOST_STREAMS];
    DraftRequest *askers[DEPTH_MOST_STREAMS]; // Of each span.
} ModelDrafter;

static void free_reader(DraftMemory *memory) {
    Reader *reader = (Reader *)memory;
    sequence_free(reader->sequence);
    sequence_free(reader->fork);
    budget_free(reader);
}

static Reader *reader_of(const DraftRequest *request) {
    return (Reader *)*request->memory;
}

// The request gets no more drafts in this round, and starts afresh in the next.
static void give_up(DraftRequest *request) {
    if (reader_of(request)) {
        free_reader(*request->memory);
    }
    *request->memory = NULL;
}

// Keeps the drafts that came true, where the model can. The newest token is always left to read.
static void take_back_drafts(Reader *reader, const DraftRequest *request) {
    Sequence *longest = reader->fork ? reader->fork : reader->sequence;
    size_t most =
        size_min(sequence_length(longest), draft_context_length(request) - 1 - reader->start);
    size_t kept = reader->certain;
    while (kept < most &&
           reader->ahead[kept - reader->certain] == draft_token_at(request, reader->start + kept)) {
        kept++;
    }
    if (reader->fork && sequence_can_rewind(reader->fork, kept)) {
        sequence_free(reader->sequence);
        reader->sequence = reader->fork;
    } else {
        sequence_free(reader->fork);
    }
    reader->fork = NULL;
    sequence_truncate(reader->sequence, size_min(kept, sequence_length(reader->sequence)));
}

static bool start_reader(ModelDrafter *drafter, DraftRequest *request, Error *error) {
    Reader *reader = budget_alloc(drafter->budget, sizeof *reader, error);
    if (!reader) {
        return false;
    }
    size_t length = draft_context_length(request);
    *request->memory = &reader->base;
    reader->base.free = free_reader;
    reader->start = length - size_min(length, drafter->base.most_backlog);
    reader->sequence = sequence_create(drafter->model, error);
    return reader->sequence != NULL;
}

// Once its context is full, it starts again from the later half.
static void prepare_reader(ModelDrafter *drafter, DraftRequest *request) {
    size_t context = model_info(drafter->model)->context;
    size_t length = draft_context_length(request);
    Reader *reader = reader_of(request);
    if (reader && length + request->most > reader->start + context) {
        give_up(request);
    } else if (reader) {
        take_back_drafts(reader, request);
    }
    Error no_room;
    if (!reader_of(request) && !start_reader(drafter, request, &no_room)) {
        give_up(request);
        return;
    }
    reader = reader_of(request);
    reader->certain = length - reader->start;
    if (!sequence_reserve(reader->sequence, reader->certain - sequence_length(reader->sequence),
                          &no_room)) {
        give_up(request);
    }
}

static PickRequest pick_for(const DraftRequest *request, size_t vocabulary) {
    PickRequest pick = draft_next_pick(request);
    Adjustments *adjustments = &pick.adjustments;
    while (adjustments->count > 0 &&
           (size_t)adjustments->list[adjustments->count - 1].token >= vocabulary) {
        adjustments->count--;
    }
    pick.rule.top_k = pick.rule.top_k < vocabulary ? pick.rule.top_k : 0;
    pick.scored = false;
    return pick;
}

static bool read_draft(ModelDrafter *drafter, DraftRequest *request, size_t output, Error *error) {
    Picked picked;
    if (!picker_read(drafter->model, drafter->sampler, output, NULL, &picked, error)) {
        return false;
    }
    int32_t token = picked.chosen[0].token;
    if ((size_t)token >= model_info(drafter->target)->vocabulary) {
        request->most = request->count;
        return true;
    }
    reader_of(request)->ahead[request->count] = token;
    request->drafts[request->count++] = token;
    return true;
}

// Runs the spans that were gathered. Fails only if the device has.
static bool run_spans(ModelDrafter *drafter, Error *error) {
    size_t count = drafter->span_count;
    drafter->span_count = 0;
    drafter->row_count = 0;
    PickRequest *picks = model_pick_requests(drafter->model);
    for (size_t i = 0; i < count; i++) {
        if (drafter->spans[i].outputs > 0) {
            *picks++ = pick_for(drafter->askers[i], model_info(drafter->model)->vocabulary);
        }
    }
    bool stepped = model_step_picking(drafter->model, drafter->spans, count, error);
    size_t output = 0;
    for (size_t i = 0; i < count; i++) {
        DraftRequest *request = drafter->askers[i];
        if (stepped &&
            (drafter->spans[i].outputs == 0 || read_draft(drafter, request, output++, error))) {
            continue;
        }
        if (error->code == ERROR_DEVICE) {
            return false;
        }
        give_up(request);
    }
    return true;
}

// Adds as many of the request's unread tokens as the step has room for, if it still needs a draft.
static void add_span(ModelDrafter *drafter, DraftRequest *request) {
    const ModelInfo *info = model_info(drafter->model);
    Reader *reader = reader_of(request);
    size_t room = size_min(info->max_rows, info->context) - drafter->row_count;
    if (!reader || request->count == request->most || room == 0 ||
        drafter->span_count == size_min(info->max_outputs, DEPTH_MOST_STREAMS)) {
        return;
    }
    Error no_room;
    if (request->count > 0 && !info->rewinds && !reader->fork &&
        !(reader->fork = sequence_fork(reader->sequence, &no_room))) {
        return;
    }
    Sequence *sequence = reader->fork ? reader->fork : reader->sequence;
    size_t first = reader->start + sequence_length(sequence);
    size_t unread = draft_context_length(request) + request->count - first;
    size_t count = size_min(unread, room);
    if (!sequence_reserve(sequence, count, &no_room)) {
        give_up(request);
        return;
    }
    int32_t *tokens = drafter->tokens + drafter->row_count;
    for (size_t i = 0; i < count; i++) {
        int32_t token = draft_token_at(request, first + i);
        tokens[i] = (size_t)token < info->vocabulary ? token : 0;
    }
    drafter->row_count += count;
    drafter->askers[drafter->span_count] = request;
    drafter->spans[drafter->span_count++] =
        (Span){.sequence = sequence, .tokens = tokens, .count = count, .outputs = count == unread};
}

static bool draft(Drafter *self, DraftRequest *requests, size_t count, Sampler *sampler,
                  Error *error) {
    (void)sampler;
    ModelDrafter *drafter = (ModelDrafter *)self;
    model_rest(drafter->target);
    for (size_t i = 0; i < count; i++) {
        prepare_reader(drafter, &requests[i]);
    }
    bool ok = true;
    while (ok) {
        for (size_t i = 0; i < count; i++) {
            add_span(drafter, &requests[i]);
        }
        if (drafter->span_count == 0) {
            break;
        }
        ok = run_spans(drafter, error);
    }
    model_rest(drafter->model);
    return ok;
}

static void destroy(Drafter *self) {
    ModelDrafter *drafter = (ModelDrafter *)self;
    sampler_free(drafter->sampler);
    budget_free(drafter->tokens);
    budget_free(drafter);
}

Drafter *model_drafter_create(Budget *budget, Model *model, Model *target, size_t context,
                              size_t most_tokens, Error *error) {
    static const DrafterCalls calls = {.draft = draft, .free = destroy};
    ModelDrafter *drafter = budget_alloc(budget, sizeof *drafter, error);
    if (!drafter) {
        return NULL;
    }
    *drafter = (ModelDrafter){
        .base = {.calls = &calls,
                 .name = "draft model",
                 .most_tokens = size_min(most_tokens, context / 2),
                 .most_backlog = context / 2},
        .budget = budget,
        .model = model,
        .target = target,
        .sampler = sampler_create(budget, model_info(model)->vocabulary, error),
        .tokens = budget_alloc(budget, context * sizeof(int32_t), error),
    };
    if (!drafter->sampler || !drafter->tokens) {
        destroy(&drafter->base);
        return NULL;
    }
    return &drafter->base;
}
