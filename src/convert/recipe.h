// Which format each weight is written in, and how config.json says so.
#pragma once

#include "backend/formats.h"
#include "models/inventory.h"

// A format for each weight, in `arena`: `usual` for matrices, 8 bits for routers, and no bits for
// what stays float. If `config` is already quantized to `usual`, its recipe is kept. The formats'
// scalar types mean nothing.
const WeightFormat *recipe_choose(Arena *arena, const Json *config, Inventory inventory,
                                  WeightFormat usual, Error *error);

// Points `*config` at a copy that describes the formats as mlx-lm does.
bool recipe_describe(Arena *arena, const Json **config, Inventory inventory, WeightFormat usual,
                     const WeightFormat *formats, Error *error);

static inline bool is_quantizable(const WeightSpec *spec) {
    return spec->role == WEIGHT_MATRIX || spec->role == WEIGHT_EMBEDDING ||
           spec->role == WEIGHT_EXPERTS;
}
