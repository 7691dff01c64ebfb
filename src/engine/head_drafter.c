// A round is one pass of the head for each draft, shared by all the choices that still want one.
#include "engine/head_drafter.h"

#include "engine/draft_depth.h"
#include "engine/picker.h"
#include "models/drafters/drafts.h"

typedef struct {
    Drafter base;
    Model *model;
} HeadDrafter;

typedef struct {
    size_t count;
    DraftRow rows[DEPTH_MOST_STREAMS];
    DraftRequest *askers[DEPTH_MOST_STREAMS];
} Pass;

// `previous` is the request's row in the pass before.
static void add_row(Pass *pass, DraftRequest *request, size_t previous) {
    size_t newest = draft_context_length(request) + request->count - 1;
    pass->askers[pass->count] = request;
    pass->rows[pass->count++] = (DraftRow){.sequence = request->sequence,
                                           .token = draft_token_at(request, newest),
                                           .depth = request->count,
                                           .previous = previous};
}

// Leaves in `pass` the rows of the next one. Fails only if the device has.
static bool run_pass(Model *model, Pass *pass, Sampler *sampler, Error *error) {
    size_t count = pass->count;
    pass->count = 0;
    PickRequest *picks = model_pick_requests(model);
    for (size_t i = 0; i < count; i++) {
        picks[i] = draft_next_pick(pass->askers[i]);
        picks[i].scored = false;
    }
    if (!model_draft(model, pass->rows, count, error)) {
        return error->code != ERROR_DEVICE;
    }
    for (size_t i = 0; i < count; i++) {
        DraftRequest *request = pass->askers[i];
        Picked picked;
        if (picker_read(model, sampler, i, NULL, &picked, error)) {
            request->drafts[request->count++] = picked.chosen[0].token;
            if (request->count < request->most) {
                add_row(pass, request, i);
            }
        } else if (error->code == ERROR_DEVICE) {
            return false;
        }
    }
    return true;
}

static bool draft(Drafter *self, DraftRequest *requests, size_t count, Sampler *sampler,
                  Error *error) {
    Pass pass = {0};
    for (size_t i = 0; i < count && i < DEPTH_MOST_STREAMS; i++) {
        add_row(&pass, &requests[i], 0);
    }
    bool ok = true;
    while (ok && pass.count > 0) {
        ok = run_pass(((HeadDrafter *)self)->model, &pass, sampler, error);
    }
    return ok;
}

static void destroy(Drafter *self) {
    budget_free(self);
}

Drafter *head_drafter_create(Budget *budget, Model *model, size_t most_tokens, Error *error) {
    static const DrafterCalls calls = {.draft = draft, .free = destroy};
    HeadDrafter *drafter = budget_alloc(budget, sizeof *drafter, error);
    if (!drafter) {
        return NULL;
    }
    const char *name = model_info(model)->drafting_head;
    *drafter = (HeadDrafter){{.calls = &calls, .name = name, .most_tokens = most_tokens}, model};
    return &drafter->base;
}
