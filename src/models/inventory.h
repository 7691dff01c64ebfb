// The tensors that a config calls for, as its family declares them. Loading, `quantize` and
// `synth` all work from this one list.
#pragma once

#include "base/json.h"

// Names and shapes are those of an MLX checkpoint.
typedef enum {
    WEIGHT_MATRIX,      // MODULE.weight [rows][columns], which may be quantized.
    WEIGHT_EMBEDDING,   // The same, looked up by token.
    WEIGHT_EXPERTS,     // The same, as [stack][rows][columns].
    WEIGHT_NORM,        // MODULE.weight [columns].
    WEIGHT_BIAS,        // MODULE.bias [columns].
    WEIGHT_PARAMETER,   // MODULE itself [columns].
    WEIGHT_CONVOLUTION, // MODULE.weight [rows: channels][columns: taps][1].
    WEIGHT_TENSOR,      // MODULE itself, with rows * columns floats in a `shape` of its own.
    WEIGHT_TOKENS,      // MODULE itself [columns]: integers below `columns`.
} WeightRole;

typedef struct {
    size_t rank;
    size_t sizes[5];
    bool has_channels;   // On its last axis, which Hugging Face checkpoints have second.
    bool channels_first; // The checkpoint that it is bound to does.
} WeightShape;

typedef struct {
    const char *module; // For example "model.layers.0.mlp.up_proj".
    WeightRole role;
    size_t rows; // 1 for a vector.
    size_t columns;
    size_t stack;   // The number of experts, or 1.
    bool is_router; // It chooses or weighs experts, so converters keep it at 8 bits.
    WeightShape *shape;
} WeightSpec;

typedef struct {
    const WeightSpec *specs;
    size_t count;
} Inventory;

// Checks the config, which may also be a drafting head's. The list lives in `arena`.
bool inventory_from_config(Arena *arena, const Json *config, Inventory *inventory, Error *error);
