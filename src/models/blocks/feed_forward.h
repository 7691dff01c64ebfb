// Declares gated MLPs, alone or as a bank of routed experts.
#pragma once

#include "models/network.h"

#define MAX_EXPERTS 4096

typedef struct {
    size_t hidden;
    size_t inner;
    Nonlinearity nonlinearity;
    bool biases;
} MlpShape;

void mlp_declare(Network *network, GatedMlp *mlp, const char *module, MlpShape shape);

typedef struct {
    const char *module;    // MLX's name for the stacked matrices.
    const char *hf_module; // Hugging Face's, for the fused ones or the list of experts.
    const char *count_key; // In the config, as is the next.
    const char *chosen_key;
} ExpertNames;

// The routing settings are left as a plain softmax over the chosen experts.
void experts_declare(Network *network, Experts *experts, ExpertNames names, MlpShape shape);
