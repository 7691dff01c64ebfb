// Matches a network's weights with a checkpoint's tensors. No tensor's data is read.
#pragma once

#include "checkpoint/checkpoint.h"
#include "models/network.h"

typedef struct {
    const DeclaredWeight *weight;
    const Tensor *values;
    const Tensor *scales; // NULL unless the weight is quantized, as are the biases.
    const Tensor *biases;
} Binding;

// Sets each matrix's format, and returns a binding for each weight, in the network's arena.
// A tensor that is missing, misshapen or left over is an error.
const Binding *bind_weights(Network *network, const Checkpoint *checkpoint, Error *error);
