// Qwen2 and Qwen2.5: biases on the queries, keys and values, which no key in the config mentions.
#include "models/blocks/decoder.h"
#include "models/families.h"

void qwen2_declare(Network *network) {
    config_refuse(network->config, "use_sliding_window");
    decoder_declare(network,
                    (DecoderTraits){.attention_input_biases = true, .default_context = 32768});
}
