#include "models/blocks/rope.h"

#include <math.h>

#include "base/elementary.h"

static const char *type_key(Config settings) {
    return config_has(settings, "rope_type") ? "rope_type" : "type";
}

// Llama 3 slows the frequencies that turn less than `low` times over the original context, keeps
// those that turn more than `high` times, and blends the rest.
static void scale_like_llama3(Config settings, size_t trained_context, float *frequencies,
                              size_t pairs) {
    float factor = (float)config_positive(settings, "factor", CONFIG_REQUIRED);
    float low = (float)config_positive(settings, "low_freq_factor", CONFIG_REQUIRED);
    float high = (float)config_positive(settings, "high_freq_factor", CONFIG_REQUIRED);
    float context = (float)config_count(settings, "original_max_position_embeddings",
                                        trained_context, NETWORK_MAX_CONTEXT);
    if (high < low) {
        config_fail(settings, ERROR_INVALID, "high_freq_factor", "is below low_freq_factor");
    }
    for (size_t i = 0; i < pairs; i++) {
        float turns = context / ((float)(2 * M_PI) / frequencies[i]);
        if (turns <= low) {
            frequencies[i] /= factor;
        } else if (turns < high) {
            float blend = (turns - low) / (high - low);
            frequencies[i] = (1 - blend) * frequencies[i] / factor + blend * frequencies[i];
        }
    }
}

static void apply_scaling(Config settings, const char *type, size_t trained_context,
                          float *frequencies, size_t pairs) {
    bool is_linear = strcmp(type, "linear") == 0;
    if (strcmp(type, "llama3") == 0) {
        scale_like_llama3(settings, trained_context, frequencies, pairs);
    } else if (is_linear || strcmp(type, "proportional") == 0) {
        float factor = (float)config_positive(settings, "factor", is_linear ? CONFIG_REQUIRED : 1);
        for (size_t i = 0; i < pairs; i++) {
            frequencies[i] /= factor;
        }
    } else if (strcmp(type, "default") != 0) {
        config_fail(
            settings, ERROR_UNSUPPORTED, type_key(settings),
            "\"%.100s\" is not supported; Apus has default, linear, llama3 and proportional", type);
    }
}

// Three-axis positions come with a partial rotation, and for text the three are equal.
static void refuse_variants(Config config, bool may_be_partial) {
    if (!may_be_partial && config_positive(config, "partial_rotary_factor", 1) != 1) {
        config_refuse(config, "partial_rotary_factor");
    }
    if (!may_be_partial) {
        config_refuse(config, "mrope_section");
    }
    config_refuse(config, "rope_interleaved");
    config_refuse(config, "rope_traditional");
    config_refuse(config, "full_attention");
}

// A setting may be in the object that is used, in "rope_parameters", or at the top.
static double read_setting(Config config, Config settings, const char *key, double fallback) {
    fallback = config_positive(config, key, fallback);
    fallback = config_positive(config_object(config, "rope_parameters"), key, fallback);
    return config_positive(settings, key, fallback);
}

// Where a config has both, transformers takes the older key.
Config rope_settings(Config config) {
    return config_object(config,
                         config_has(config, "rope_scaling") ? "rope_scaling" : "rope_parameters");
}

void rope_declare(Network *network, Rotary *rotary, Config settings, size_t head_size,
                  RopeDefaults defaults) {
    Config config = network->config;
    const char *type = config_text(settings, type_key(settings), defaults.type);
    bool proportional = strcmp(type, "proportional") == 0;
    refuse_variants(config, proportional || defaults.share > 0);
    refuse_variants(settings, proportional || defaults.share > 0);
    double base = read_setting(config, settings, "rope_theta", defaults.base);
    double share = read_setting(config, settings, "partial_rotary_factor",
                                defaults.share > 0 ? defaults.share : 1);
    if (base < 1) {
        config_fail(config, ERROR_INVALID, "rope_theta", "must be at least 1");
    }
    size_t turning = share <= 1 ? (size_t)((double)head_size * share) : 0;
    if (turning < 2 || (!proportional && turning % 2 != 0)) {
        config_fail(config, ERROR_INVALID, "partial_rotary_factor",
                    "must leave an even part of a head");
    }

    // A proportional rotation pairs the halves of the whole head, and leaves its slow pairs still.
    size_t span = proportional ? head_size : turning;
    float *frequencies = network_alloc(network, span / 2 * sizeof *frequencies);
    if (!frequencies) {
        return;
    }
    for (size_t i = 0; i < turning / 2; i++) {
        // Rounded to float32 at the same points as in transformers.
        float exponent = (float)(2 * i) / (float)span;
        frequencies[i] = 1.0F / (float)elementary_exp(exponent * elementary_log((float)base));
    }
    apply_scaling(settings, type, network->trained_context, frequencies, turning / 2);
    *rotary = (Rotary){.frequencies = frequencies, .pairs = span / 2};
    network_add_carried_buffer(network, &rotary->turns, span);
}

static uint32_t section_end(Config settings, size_t axis) {
    static const uint32_t usual[ROTARY_AXES] = {11, 11, 10};
    if (!config_has(settings, "mrope_section")) {
        return ROTARY_AXES * usual[axis];
    }
    const Json *sections = json_get(settings.object, "mrope_section");
    int64_t pairs = -1;
    if (!json_is(sections, JSON_ARRAY) || sections->count != ROTARY_AXES ||
        !json_to_int(&sections->items[axis], &pairs) || pairs < 0 || pairs > KV_MAX_HEAD_SIZE) {
        config_fail(settings, ERROR_INVALID, "mrope_section", "must be three counts of pairs");
        return 0;
    }
    return ROTARY_AXES * (uint32_t)pairs;
}

void rope_declare_grid(Network *network, Rotary *rotary, Config settings) {
    rotary->grid = (GridPairs){section_end(settings, 1), section_end(settings, 2)};
    network->media.grid_positions = true;
}
