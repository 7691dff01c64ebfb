#include "models/blocks/rope.h"

#include <math.h>

#include "base/elementary.h"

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

static void apply_scaling(Config settings, size_t trained_context, float *frequencies,
                          size_t pairs) {
    const char *key = config_has(settings, "rope_type") ? "rope_type" : "type";
    const char *type = config_text(settings, key, "default");
    if (strcmp(type, "llama3") == 0) {
        scale_like_llama3(settings, trained_context, frequencies, pairs);
    } else if (strcmp(type, "linear") == 0) {
        float factor = (float)config_positive(settings, "factor", CONFIG_REQUIRED);
        for (size_t i = 0; i < pairs; i++) {
            frequencies[i] /= factor;
        }
    } else if (strcmp(type, "default") != 0) {
        config_fail(settings, ERROR_UNSUPPORTED, key,
                    "\"%.100s\" is not supported; Apus has default, linear and llama3", type);
    }
}

static void refuse_variants(Config config) {
    if (config_positive(config, "partial_rotary_factor", 1) != 1) {
        config_refuse(config, "partial_rotary_factor");
    }
    config_refuse(config, "rope_interleaved");
    config_refuse(config, "rope_traditional");
    config_refuse(config, "mrope_section");
    config_refuse(config, "full_attention");
}

void rope_declare(Network *network, Rotary *rotary, size_t head_size, double default_base) {
    Config config = network->config;
    // Where a config has both, transformers takes the older key.
    Config settings = config_object(config, config_has(config, "rope_scaling") ? "rope_scaling"
                                                                               : "rope_parameters");
    refuse_variants(config);
    refuse_variants(settings);
    double base = config_positive(config_object(config, "rope_parameters"), "rope_theta",
                                  config_positive(config, "rope_theta", default_base));
    base = config_positive(settings, "rope_theta", base);
    if (base < 1) {
        config_fail(config, ERROR_INVALID, "rope_theta", "must be at least 1");
    }

    size_t pairs = head_size / 2;
    float *frequencies = network_alloc(network, pairs * sizeof *frequencies);
    if (!frequencies) {
        return;
    }
    for (size_t i = 0; i < pairs; i++) {
        // Rounded to float32 at the same points as in transformers.
        float exponent = (float)(2 * i) / (float)head_size;
        frequencies[i] = 1.0F / (float)elementary_exp(exponent * elementary_log((float)base));
    }
    apply_scaling(settings, network->trained_context, frequencies, pairs);
    *rotary = (Rotary){.frequencies = frequencies, .pairs = pairs};
    network_add_buffer(network, &rotary->turns, 2 * pairs);
}
