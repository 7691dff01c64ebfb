// The towers of a checkpoint that is being written. They stay float, as mlx-vlm leaves them.
#pragma once

#include "convert/shards.h"
#include "models/towers/tower.h"

typedef struct {
    Tower *of[MEDIA_KIND_COUNT]; // NULL for one that is left out.
} Towers;

// Every tower that the config describes.
bool towers_declare(Towers *towers, Budget *budget, const Json *config, Error *error);
// Those that the checkpoint also holds. One that Apus could not run is left out, with a warning.
bool towers_bind(Towers *towers, Budget *budget, const Checkpoint *checkpoint, const Log *log,
                 Error *error);
void towers_free(Towers *towers);

// Puts their weights after the source's own, in lists that live in `arena`.
bool towers_append(const Towers *towers, Arena *arena, WeightSource *source, Error *error);
// For weight number `index` of those. The towers must be bound.
const Binding *towers_binding(const Towers *towers, size_t index);
// Points `*config` at a copy that does not describe the towers that are left out.
bool towers_trim_config(const Towers *towers, Arena *arena, const Json **config, Error *error);
