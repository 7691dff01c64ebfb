// Rotary position embeddings, from either spelling of their settings in config.json.
#pragma once

#include "models/network.h"

// Turns whole heads. `default_base` is the family's, for configs that give none.
void rope_declare(Network *network, Rotary *rotary, size_t head_size, double default_base);
