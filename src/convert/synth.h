// Writes a checkpoint of random weights for a config, to size and time a model without having it.
#pragma once

#include "convert/output.h"

typedef struct {
    ScalarType type; // Of whatever is not packed: float matrices, scales, norms.
    size_t layers;   // 0 keeps the config's number.
    uint64_t seed;
    bool with_towers;
} SynthOptions;

// `config_path` is a config.json, or a folder with one.
bool synth_checkpoint(const char *config_path, const SynthOptions *synth,
                      const OutputOptions *options, Error *error);
// Whether a folder holds such a checkpoint, or one that was quantized from it.
bool synth_wrote(Budget *budget, const char *folder);
