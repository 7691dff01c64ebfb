#include "models/blocks/layer_types.h"

bool layer_is_full(Config config, LayerPattern pattern, size_t index, size_t layer_count) {
    const Json *types = json_get(config.object, "layer_types");
    if (!json_is_set(types)) {
        return !pattern.other || (index + 1) % pattern.period == 0;
    }
    if (!json_is(types, JSON_ARRAY) || types->count != layer_count) {
        config_fail(config, ERROR_INVALID, "layer_types",
                    "must list all %zu layers of num_hidden_layers", layer_count);
        return true;
    }
    if (pattern.other && json_is_text(&types->items[index], pattern.other)) {
        return false;
    }
    if (!json_is_text(&types->items[index], "full_attention")) {
        config_fail(config, ERROR_UNSUPPORTED, "layer_types",
                    "other than full_attention%s%s are not supported", pattern.other ? " and " : "",
                    pattern.other ? pattern.other : "");
    }
    return true;
}
