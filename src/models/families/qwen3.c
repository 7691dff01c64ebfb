// Qwen3: a norm on each query and key head, whose size is free of the hidden size. Its mixtures of
// experts have no shared one.
#include "models/blocks/decoder.h"
#include "models/families.h"

static DecoderTraits read_traits(Config config) {
    config_refuse(config, "use_sliding_window");
    bool attention_biases = config_flag(config, "attention_bias", false);
    return (DecoderTraits){.attention_input_biases = attention_biases,
                           .attention_output_bias = attention_biases,
                           .head_norms = true,
                           .default_context = 32768};
}

void qwen3_declare(Network *network) {
    DecoderTraits traits = read_traits(network->config);
    traits.default_head_size = 128;
    decoder_declare(network, traits);
}

static bool has_experts(Config config, size_t layer) {
    const Json *dense = json_get(config.object, "mlp_only_layers");
    if (json_is_set(dense) && !json_is(dense, JSON_ARRAY)) {
        config_fail(config, ERROR_INVALID, "mlp_only_layers", "must be a list of layers");
    }
    for (size_t i = 0; json_is(dense, JSON_ARRAY) && i < dense->count; i++) {
        int64_t listed;
        if (json_to_int(&dense->items[i], &listed) && (size_t)listed == layer) {
            return false;
        }
    }
    return (layer + 1) % config_size(config, "decoder_sparse_step", 1) == 0;
}

void qwen3_moe_declare(Network *network) {
    DecoderTraits traits = read_traits(network->config);
    traits.has_experts = has_experts;
    traits.moe.renormalize = config_flag(network->config, "norm_topk_prob", false);
    decoder_declare(network, traits);
}
