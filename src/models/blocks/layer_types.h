// The config's list of which layers are full attention.
#pragma once

#include "models/config.h"

typedef struct {
    const char *other; // The family's name for the layers that are not, or NULL if all are.
    size_t period;     // Without a list, the last of every so many layers is full attention.
} LayerPattern;

bool layer_is_full(Config config, LayerPattern pattern, size_t index, size_t layer_count);
