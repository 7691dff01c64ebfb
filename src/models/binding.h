// Matches a network's weights with a checkpoint's tensors, under MLX's names or Hugging Face's.
// No tensor's data is read.
#pragma once

#include "models/expert_store.h"
#include "models/network.h"

typedef struct {
    const DeclaredWeight *weight;
    const StoredMatrix *stored; // [spec.stack]. A vector has only `values`.
    bool adds_one;              // The checkpoint holds the weight less 1.
} Binding;

// Sets each matrix's format, and returns a binding for each weight, in the network's arena.
// A tensor that is missing, misshapen or left over is an error.
const Binding *bind_weights(Network *network, const Checkpoint *checkpoint, Error *error);

// One for each of the network's banks, in its arena. With no bindings, they name no tensors.
StoredBank *bind_expert_banks(const Network *network, const Binding *bindings, Error *error);
