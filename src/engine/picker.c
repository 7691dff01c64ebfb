#include "engine/picker.h"

#include "base/gumbel.h"
#include "engine/logit_hash.h"
#include "engine/penalties.h"

typedef struct {
    Model *model;
    size_t output;
    const PickRequest *request;
    Constraint *constraint;
    float *logits; // NULL until they are needed.
    double normalizer;
} Output;

static bool fetch(Output *row, Error *error) {
    if (!row->logits) {
        row->logits = model_fetch_row(row->model, row->output, error);
    }
    return row->logits != NULL;
}

static bool score_on_host(Output *row, Picked *picked, Error *error) {
    size_t vocabulary = model_info(row->model)->vocabulary;
    if (!fetch(row, error) ||
        !logprobs_normalizer(row->logits, vocabulary, &row->normalizer, error)) {
        return false;
    }
    picked->likely_count = logprobs_top(row->logits, vocabulary, row->normalizer, picked->likely,
                                        row->request->likely_count);
    return true;
}

// A device's score is used even if the row is fetched later, since that can depend on the batch.
static bool score(Output *row, Picked *picked, Error *error) {
    const RowScore *score = model_picked_score(row->model, row->output);
    if (!score) {
        return score_on_host(row, picked, error);
    }
    row->normalizer = score->max + elementary_log(score->weight);
    for (size_t i = 0; i < row->request->likely_count && score->likely[i].logit > -INFINITY; i++) {
        picked->likely[picked->likely_count++] = logprobs_score(score->likely[i], row->normalizer);
    }
    return true;
}

static bool draw_on_host(Output *row, Sampler *sampler, size_t nth, const uint64_t *mask,
                         int32_t *token, Error *error) {
    if (!fetch(row, error)) {
        return false;
    }
    const PickRequest *request = row->request;
    uint64_t key = gumbel_key(request->seed, request->first_choice + nth, request->position);
    penalties_apply(request->adjustments, row->logits);
    const float *logits = mask ? sampler_mask(sampler, row->logits, mask, error) : row->logits;
    bool ok = logits && sampler_pick(sampler, request->rule, logits, key, token, error);
    penalties_undo(request->adjustments, row->logits);
    return ok;
}

static bool take(Output *row, int32_t token, TokenLogit *pick, Error *error) {
    if (!fetch(row, error)) {
        return false;
    }
    *pick = (TokenLogit){.token = token, .logit = row->logits[token]};
    return true;
}

static bool pick_freely(Output *row, Sampler *sampler, size_t nth, TokenLogit *pick, Error *error) {
    *pick = model_picked_token(row->model, row->output, nth);
    if (pick->token != PICK_UNDECIDED && !row->request->is_for_host) {
        return true;
    }
    int32_t token = row->request->given;
    return (row->request->choices == 0 || draw_on_host(row, sampler, nth, NULL, &token, error)) &&
           take(row, token, pick, error);
}

// Without a filter, the winner among all tokens also wins among any of them that include it.
static bool has_filter(PickRule rule) {
    return rule.scale != 0 && (rule.top_k > 0 || rule.top_p < 1 || rule.min_p_gap > -INFINITY);
}

static bool pick_within(Output *row, Sampler *sampler, size_t nth, TokenLogit *pick, Error *error) {
    Constraint *constraint = row->constraint;
    int32_t token = constraint->calls->forced(constraint);
    if (token != CONSTRAINT_UNFORCED) {
        return take(row, token, pick, error);
    }
    bool allowed = false;
    if (!has_filter(row->request->rule) &&
        !(pick_freely(row, sampler, nth, pick, error) &&
          constraint->calls->allows(constraint, pick->token, &allowed, error))) {
        return false;
    }
    if (allowed) {
        return true;
    }
    const uint64_t *mask;
    if (!constraint->calls->mask(constraint, &mask, error)) {
        return false;
    }
    if (!mask) {
        return pick_freely(row, sampler, nth, pick, error);
    }
    return draw_on_host(row, sampler, nth, mask, &token, error) && take(row, token, pick, error);
}

static bool choose(Output *row, Sampler *sampler, size_t nth, TokenScore *chosen, Error *error) {
    TokenLogit pick;
    bool is_constrained = row->constraint && row->request->choices > 0;
    if (!(is_constrained ? pick_within : pick_freely)(row, sampler, nth, &pick, error)) {
        return false;
    }
    *chosen = row->request->scored ? logprobs_score(pick, row->normalizer)
                                   : (TokenScore){.token = pick.token};
    return true;
}

bool picker_read(Model *model, Sampler *sampler, size_t output, Constraint *constraint,
                 Picked *picked, Error *error) {
    Output row = {.model = model,
                  .output = output,
                  .request = model_pick_requests(model) + output,
                  .constraint = constraint};
    picked->logit_hash = 0;
    picked->likely_count = 0;
    if (row.request->scored && !score(&row, picked, error)) {
        return false;
    }
    for (size_t nth = 0; nth < pick_count(row.request); nth++) {
        if (!choose(&row, sampler, nth, &picked->chosen[nth], error)) {
            return false;
        }
    }
    return true;
}

bool picker_hash(Model *model, size_t output, Picked *picked, Error *error) {
    const float *row = model_fetch_row(model, output, error);
    if (row) {
        picked->logit_hash = logit_hash_add(0, row, model_info(model)->vocabulary);
    }
    return row != NULL;
}
