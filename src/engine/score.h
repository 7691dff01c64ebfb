// How well a model predicts a text, and how far its predictions are from a reference's.
#pragma once

#include "models/model.h"

typedef struct {
    const int32_t *tokens;
    size_t count;
    const char *save_path; // Where to write the logits, or NULL.
    // At most one reference: logits that were saved, or a second model.
    const char *reference_path;
    Model *reference_model;
} ScoreRequest;

typedef struct {
    size_t window;    // A longer text is scored in pieces of this many tokens.
    size_t predicted; // Every token but the first of each piece.
    double perplexity;
    uint64_t logit_hash;
    // With a reference. The divergences are KL(reference || model), in nats, over every position.
    double reference_perplexity;
    double mean_divergence;
    double largest_divergence;
    double same_top_share;
} Score;

bool score_text(Budget *budget, Model *model, const ScoreRequest *request, const Log *log,
                Score *score, Error *error);
