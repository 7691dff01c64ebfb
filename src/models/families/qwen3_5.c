// Qwen3.5 and later: three DeltaNet layers for each layer of gated attention.
#include "models/families/qwen3_5.h"

#include "models/families.h"

// Refuses a setting that every release has on, and that transformers does not read.
static void require(Config config, const char *key) {
    if (!config_flag(config, key, true)) {
        config_fail(config, ERROR_UNSUPPORTED, key, "false is not supported");
    }
}

static DecoderTraits read_traits(Config config) {
    require(config, "attn_output_gate");
    config_refuse(config, "use_sliding_window");
    bool attention_biases = config_flag(config, "attention_bias", false);
    return (DecoderTraits){
        .attention_input_biases = attention_biases,
        .attention_output_bias = attention_biases,
        .head_norms = true,
        .gated_attention = true,
        .centred_norms = true,
        .grid_positions = true,
        .delta_layers = {"linear_attention", config_size(config, "full_attention_interval", 4)},
        .default_rotary_share = 0.25,
        .default_head_size = 256,
        .default_context = 32768};
}

static bool every_layer(Config config, size_t layer) {
    (void)config;
    (void)layer;
    return true;
}

DecoderTraits qwen3_5_traits(Config config, bool has_experts) {
    DecoderTraits traits = read_traits(config);
    if (has_experts) {
        require(config, "norm_topk_prob");
        traits.has_experts = every_layer;
        traits.moe = (QwenMoeTraits){.renormalize = true, .has_shared = true};
    }
    return traits;
}

void qwen3_5_declare(Network *network) {
    decoder_declare(network, qwen3_5_traits(network->config, false));
}

void qwen3_5_moe_declare(Network *network) {
    decoder_declare(network, qwen3_5_traits(network->config, true));
}
