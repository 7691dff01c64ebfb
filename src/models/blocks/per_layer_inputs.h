// Gemma's per-layer embeddings: each token brings a small vector for every layer, which that layer
// gates and adds to the residual.
#pragma once

#include "models/blocks/buffers.h"
#include "models/blocks/ends.h"

typedef struct {
    size_t width; // Of one layer's vector. 0 if the model has none.
    Matrix table;
    Matrix projection;
    Norm norm;
    float *vectors; // [rows][layers][width]
} PerLayerInputs;

typedef struct {
    Matrix gate;
    Matrix projection;
    Norm norm;
} PerLayerStep;

void per_layer_declare(Network *network, PerLayerInputs *inputs, Buffers *buffers, const Ends *ends,
                       NormStyle norms);
void per_layer_declare_step(Network *network, PerLayerStep *step, const PerLayerInputs *inputs,
                            const char *layer, NormStyle norms);

// From the tokens and their scaled embeddings.
void per_layer_prepare(const Step *step, const PerLayerInputs *inputs, const Buffers *buffers,
                       const Ends *ends);
// Writes what layer `index` adds, before its norm, to `out`.
void per_layer_run(const Step *step, const PerLayerInputs *inputs, const PerLayerStep *layer,
                   size_t index, const Buffers *buffers, const float *residual, float *out);

// Gemma scales embeddings by the root of their width, rounded to the type of their weights.
float embedding_scale(const Matrix *table, size_t width);
