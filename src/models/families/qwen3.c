// Qwen3's dense models: a norm on each query and key head, whose size is free of the hidden size.
#include "models/blocks/decoder.h"
#include "models/families.h"

void qwen3_declare(Network *network) {
    config_refuse(network->config, "use_sliding_window");
    bool attention_biases = config_flag(network->config, "attention_bias", false);
    decoder_declare(network, (DecoderTraits){.attention_input_biases = attention_biases,
                                             .attention_output_bias = attention_biases,
                                             .head_norms = true,
                                             .default_head_size = 128,
                                             .default_context = 32768});
}
