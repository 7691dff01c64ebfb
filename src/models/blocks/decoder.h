// The dense decoder that Llama and Qwen share: pre-norm layers of attention and a SwiGLU MLP.
#pragma once

#include "models/network.h"

// Where the families differ. Defaults are those of transformers, for keys that a config omits.
typedef struct {
    bool attention_input_biases;
    bool attention_output_bias;
    bool mlp_biases;
    bool head_norms;
    size_t default_head_size; // 0 divides the hidden size among the heads.
    size_t default_context;
} DecoderTraits;

void decoder_declare(Network *network, DecoderTraits traits);
