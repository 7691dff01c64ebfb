// Checkpoints whose config ties the head to the embedding, and which store a head all the same.
#pragma once

#include "models/binding.h"

// Refuses a stored head that is not a copy of the embedding: transformers would use it and mlx-lm
// would not, so there is no telling which model is meant. This reads both tensors.
bool tied_head_check(const Network *network, const Binding *bindings, const Checkpoint *checkpoint,
                     Error *error);
