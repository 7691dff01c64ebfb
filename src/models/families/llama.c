// Llama 2 and 3, and the models that reuse their architecture, such as SmolLM2.
#include "models/blocks/decoder.h"
#include "models/families.h"

void llama_declare(Network *network) {
    Config config = network->config;
    bool attention_biases = config_flag(config, "attention_bias", false);
    decoder_declare(network, (DecoderTraits){.attention_input_biases = attention_biases,
                                             .attention_output_bias = attention_biases,
                                             .mlp_biases = config_flag(config, "mlp_bias", false),
                                             .default_context = 2048});
    // A window as long as the context never slides.
    size_t context = network->trained_context;
    if (config_count(config, "sliding_window", context, NETWORK_MAX_CONTEXT) < context) {
        config_refuse(config, "sliding_window");
    }
}
