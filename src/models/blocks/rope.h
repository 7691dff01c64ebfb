// Rotary position embeddings, from either spelling of their settings in config.json.
#pragma once

#include "models/network.h"

// For what a config leaves out.
typedef struct {
    double base;
    double share; // Of a head that turns. 0 if the family always turns all of it.
    const char *type;
} RopeDefaults;

// The settings of a family that has one set for all its layers.
Config rope_settings(Config config);

void rope_declare(Network *network, Rotary *rotary, Config settings, size_t head_size,
                  RopeDefaults defaults);
// Has some of its pairs follow an image's rows and columns, as "mrope_section" says.
void rope_declare_grid(Network *network, Rotary *rotary, Config settings);
