// The tensors that a config calls for, as its family declares them. Loading, `quantize` and
// `synth` all work from this one list.
#pragma once

#include "base/json.h"

typedef enum {
    WEIGHT_MATRIX,    // MODULE.weight [rows][columns], which may be quantized.
    WEIGHT_EMBEDDING, // The same, looked up by token.
    WEIGHT_NORM,      // MODULE.weight [columns].
    WEIGHT_BIAS,      // MODULE.bias [columns].
} WeightRole;

typedef struct {
    const char *module; // For example "model.layers.0.mlp.up_proj".
    WeightRole role;
    size_t rows; // 1 for a norm or a bias.
    size_t columns;
} WeightSpec;

typedef struct {
    const WeightSpec *specs;
    size_t count;
} Inventory;

// Checks the config as model_check_config does. The list lives in `arena`.
bool inventory_from_config(Arena *arena, const Json *config, Inventory *inventory, Error *error);
