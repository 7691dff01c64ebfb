#include "models/families/gemma4_attention.h"

#include <stdlib.h>

#include "models/blocks/rope.h"

// transformers keys its overrides by the layer's number, perhaps padded with zeros.
static Config overrides_of(Config config, size_t layer) {
    Config all = config_object(config, "per_layer_config");
    for (size_t i = 0; json_is(all.object, JSON_OBJECT) && i < all.object->count; i++) {
        const char *key = all.object->members[i].key.bytes;
        char *end;
        if (strtoul(key, &end, 10) == layer && end != key && *end == '\0') {
            return (Config){config_object(all, key).object, all.name, config.error};
        }
    }
    return (Config){NULL, all.name, config.error};
}

static AttentionShape apply_overrides(Config overrides, AttentionShape shape) {
    for (size_t i = 0; json_is(overrides.object, JSON_OBJECT) && i < overrides.object->count; i++) {
        Slice key = overrides.object->members[i].key;
        if (!slice_is(key, "head_dim") && !slice_is(key, "num_key_value_heads")) {
            config_fail(overrides, ERROR_UNSUPPORTED, key.bytes, "cannot be set for one layer");
        }
    }
    shape.head_size = config_count(overrides, "head_dim", shape.head_size, KV_MAX_HEAD_SIZE);
    shape.kv_heads = config_size(overrides, "num_key_value_heads", shape.kv_heads);
    return shape;
}

// The shape that all the full layers, or all the sliding ones, have in "per_layer_config".
static AttentionShape listed_shape(Config config, AttentionShape base, bool full, size_t layers) {
    AttentionShape shape = base;
    bool found = false;
    for (size_t i = 0; i < layers; i++) {
        if (layer_is_full(config, GEMMA4_LAYERS, i, layers) != full) {
            continue;
        }
        AttentionShape own = apply_overrides(overrides_of(config, i), base);
        if (found && (own.head_size != shape.head_size || own.kv_heads != shape.kv_heads)) {
            config_fail(config, ERROR_UNSUPPORTED, "per_layer_config",
                        "gives layers of one type different shapes");
        }
        shape = own;
        found = true;
    }
    return shape;
}

static void read_shapes(Config config, Gemma4Attention *attention, const Ends *ends,
                        NormStyle norms) {
    AttentionShape base = attention_read_shape(config, ends->hidden, 256);
    base.scale = 1;
    base.norms = norms;
    base.head_norms = true;
    base.value_norm = true;
    base.input_biases = config_flag(config, "attention_bias", false);
    base.output_bias = base.input_biases;
    bool keys_as_values = config_flag(config, "attention_k_eq_v", false);
    AttentionShape sliding = base;
    AttentionShape full = base;
    if (config_has(config, "per_layer_config")) {
        sliding = listed_shape(config, base, false, ends->layer_count);
        full = listed_shape(config, base, true, ends->layer_count);
    } else {
        full.head_size = config_count(config, "global_head_dim", 512, KV_MAX_HEAD_SIZE);
        if (keys_as_values) {
            full.kv_heads = config_size(config, "num_global_key_value_heads", base.kv_heads);
        }
    }
    sliding.window = config_count(config, "sliding_window", 512, NETWORK_MAX_CONTEXT);
    sliding.rotary = &attention->sliding_rotary;
    full.keys_as_values = keys_as_values;
    full.rotary = &attention->full_rotary;
    attention_check_shape(config, sliding);
    attention_check_shape(config, full);
    attention->sliding = sliding;
    attention->full = full;
}

void gemma4_attention_declare(Network *network, Gemma4Attention *attention, const Ends *ends,
                              NormStyle norms) {
    Config config = network->config;
    read_shapes(config, attention, ends, norms);
    config_refuse(config, "rope_scaling");
    Config ropes = config_object(config, "rope_parameters");
    Config full = config_object(ropes, "full_attention");
    RopeDefaults full_defaults =
        full.object ? (RopeDefaults){1e6, 0, "default"} : (RopeDefaults){1e6, 0.25, "proportional"};
    rope_declare(network, &attention->full_rotary, full, attention->full.head_size, full_defaults);
    rope_declare(network, &attention->sliding_rotary, config_object(ropes, "sliding_attention"),
                 attention->sliding.head_size, (RopeDefaults){1e4, 0, "default"});
}
