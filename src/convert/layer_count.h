// Gives a config another number of layers, and keeps what depends on that number in step.
#pragma once

#include "base/json.h"

// `*config` is the object that holds num_hidden_layers. It is pointed at a copy in `arena`.
bool layer_count_set(Arena *arena, const Json **config, size_t layers, Error *error);
