// Writes a model's weights as mlx-lm lays them out: safetensors files and their index. The values
// come from a source, a piece at a time, so memory does not grow with the model.
#pragma once

#include "base/checked.h"
#include "convert/output.h"
#include "convert/recipe.h"

#define PIECE_ELEMENTS (256 * KIB) // A multiple of every group size.

// Consecutive elements of one weight, in row order, for the source to fill.
typedef struct {
    const WeightSpec *spec;
    size_t index;  // Of `spec` in the inventory.
    size_t expert; // Which matrix of its stack.
    size_t first;
    size_t count;
    ScalarType type;
    WeightFormat format; // No bits if this weight stays float.
    // Each has room for PIECE_ELEMENTS floats.
    void *values; // Of `type`, or else packed codes, or int32 for WEIGHT_TOKENS.
    void *scales; // One a group: of `type` if the format is affine, or else a byte.
    void *biases; // Only if it is affine.
} Piece;

typedef struct {
    Inventory inventory;
    const WeightFormat *formats; // One a weight.
    void *context;
    ScalarType (*type_of)(void *context, size_t index);
    bool (*fill)(void *context, const Piece *piece, Error *error);
    size_t tower_weights; // The last so many, which are meant to stay float.
} WeightSource;

bool shards_write(Output *output, const WeightSource *source, Error *error);
