// A tower's tensors: how they are declared, and how checkpoints name them.
#pragma once

#include "backend/tower_operations.h"
#include "models/network.h"
#include "models/towers/tower.h"

// A matrix that is a tensor of another shape, and so is never quantized. `shape` is as in MLX's
// checkpoints, and lives as long as the network.
void tower_add_shaped_matrix(Network *network, Matrix *matrix, const char *name, WeightShape *shape,
                             size_t rows, size_t columns);
// A tensor of rank 0.
void tower_add_scalar(Network *network, float **scalar, const char *name);
// The text model's hidden size.
size_t tower_text_width(const Network *network);
// Refuses any but the one that the tower has.
void tower_check_activation(Config config, const char *key, const char *own);
// "PREFIX.INDEX"
const char *tower_layer_name(Network *network, const char *prefix, size_t index);
