// The decoder that Llama and Qwen share: pre-norm layers, each attention or DeltaNet and then a
// SwiGLU MLP or a mixture of experts.
#pragma once

#include "models/blocks/ends.h"
#include "models/blocks/layer_types.h"
#include "models/blocks/qwen_moe.h"

// Where the families differ. Defaults are those of transformers, for keys that a config omits.
typedef struct {
    bool attention_input_biases;
    bool attention_output_bias;
    bool mlp_biases;
    bool head_norms;
    bool gated_attention;
    bool centred_norms;
    bool grid_positions;
    LayerPattern delta_layers;
    // Which layers have experts. NULL if none has.
    bool (*has_experts)(Config config, size_t layer);
    QwenMoeTraits moe;
    double default_rotary_share; // Of a head. 0 if the family always turns all of it.
    size_t default_head_size;    // 0 divides the hidden size among the heads.
    size_t default_context;
} DecoderTraits;

void decoder_declare(Network *network, DecoderTraits traits);

// A network of one full-attention layer and a norm, for a drafting head. Of its ends, which this
// returns, only the residual and that norm are used. NULL after a failure.
const Ends *decoder_declare_lone_layer(Network *network, DecoderTraits traits);
// Both read the residual. The first only writes keys and values.
void decoder_store_lone_layer(const Network *network, const Step *step);
void decoder_run_lone_layer(const Network *network, Step *step);
