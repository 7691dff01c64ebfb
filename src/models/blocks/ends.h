// The two ends of every network: tokens to rows, and rows to logits.
#pragma once

#include "models/network.h"

typedef struct {
    size_t hidden;
    size_t layer_count;
    Matrix embedding;
    Matrix own_head; // Unused if the head is tied to the embedding.
    Norm final_norm;
    float soft_cap;
    float *residual; // [rows][hidden]
} Ends;

// Reads the sizes that every config has, refuses settings that no family implements, and declares
// the embedding. The layers come next.
void ends_declare_start(Network *network, Ends *ends, size_t default_context);
void ends_declare_head(Network *network, Ends *ends, NormStyle norms, bool tied_by_default);

// For each row, a token's embedding times `factor`, or the row's own as it is.
void embed_rows(const Step *step, const Matrix *table, float factor, float *out);
// Starts the residual so.
void ends_embed(const Step *step, const Ends *ends, float factor);
void ends_write_logits(const Network *network, Step *step, const Ends *ends);
