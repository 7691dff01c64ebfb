#include "models/quantization.h"

#include "base/checked.h"

// mlx-lm writes both. Other tools write the second alone.
static const char *const KEYS[] = {"quantization", "quantization_config"};

static void check_affine(Config settings, size_t bits, size_t group) {
    if (!affine_bits_supported(bits)) {
        config_fail(settings, ERROR_UNSUPPORTED, "bits",
                    "%zu is not supported; Apus reads 2, 3, 4, 5, 6 and 8", bits);
    }
    if (!affine_group_supported(group)) {
        config_fail(settings, ERROR_UNSUPPORTED, "group_size",
                    "%zu is not supported; Apus reads 32, 64 and 128", group);
    }
}

static void check_settings(Config settings) {
    const char *mode = config_text(settings, "mode", "affine");
    Encoding encoding = encoding_of_mode(mode);
    if (encoding == ENCODING_FLOAT) {
        config_fail(settings, ERROR_UNSUPPORTED, "mode",
                    "\"%.100s\" is not supported; Apus reads affine, mxfp4, nvfp4 and mxfp8", mode);
        return;
    }
    WeightFormat usual = mode_format(encoding);
    size_t bits = config_size(settings, "bits", usual.bits);
    size_t group = config_size(settings, "group_size", usual.group);
    if (encoding == ENCODING_AFFINE) {
        check_affine(settings, bits, group);
    } else if (bits != usual.bits || group != usual.group) {
        config_fail(settings, ERROR_INVALID, "mode",
                    "\"%s\" has %zu bits in groups of %zu, not %zu in groups of %zu", mode,
                    usual.bits, usual.group, bits, group);
    }
}

void quantization_check_config(Config config) {
    for (size_t i = 0; i < COUNT_OF(KEYS); i++) {
        Config settings = config_object(config, KEYS[i]);
        if (config_has(settings, "quant_method")) {
            config_fail(settings, ERROR_UNSUPPORTED, "quant_method",
                        "\"%.100s\" is not supported; use an unquantized or an MLX checkpoint",
                        config_text(settings, "quant_method", NULL));
        }
        check_settings(settings);
        for (size_t j = 0; json_is(settings.object, JSON_OBJECT) && j < settings.object->count;
             j++) {
            const JsonMember *member = &settings.object->members[j];
            if (json_is(&member->value, JSON_OBJECT)) {
                check_settings((Config){&member->value, member->key.bytes, config.error});
            }
        }
    }
    config_refuse(config, "quantize_activations");
}

static const Json *global_settings(const Json *config) {
    return json_get(config, KEYS[json_is_set(json_get(config, KEYS[0])) ? 0 : 1]);
}

// Floats, unless `settings` is an object. One without a mode is affine, even as an override.
static WeightFormat settings_format(const Json *settings, ScalarType scalar) {
    if (!json_is(settings, JSON_OBJECT)) {
        return (WeightFormat){.scalar = scalar};
    }
    const Json *mode = json_get(settings, "mode");
    Encoding encoding =
        json_is(mode, JSON_STRING) ? encoding_of_mode(mode->text.bytes) : ENCODING_AFFINE;
    int64_t bits = (int64_t)mode_format(encoding).bits;
    int64_t group = (int64_t)mode_format(encoding).group;
    json_to_int(json_get(settings, "bits"), &bits);
    json_to_int(json_get(settings, "group_size"), &group);
    return (WeightFormat){encoding, scalar, (size_t)bits, (size_t)group};
}

static bool settings_match(const Json *settings, WeightFormat format) {
    WeightFormat set = settings_format(settings, format.scalar);
    return set.encoding == format.encoding && set.bits == format.bits && set.group == format.group;
}

bool quantization_allows(const Json *config, const char *module, WeightFormat format) {
    const Json *settings = global_settings(config);
    const Json *override = json_get(settings, module);
    if (json_is(override, JSON_OBJECT)) {
        return settings_match(override, format);
    }
    // Some tools key their overrides by other paths, so any of them may be this module's.
    bool allowed = settings_match(settings, format);
    for (size_t i = 0; !allowed && json_is(settings, JSON_OBJECT) && i < settings->count; i++) {
        allowed = settings_match(&settings->members[i].value, format);
    }
    return allowed;
}

WeightFormat quantization_expected(const Json *config, const char *module, size_t columns,
                                   ScalarType scalar) {
    const Json *settings = global_settings(config);
    const Json *override = json_get(settings, module);
    bool quantized = !json_is(override, JSON_BOOL) || json_is_true(override);
    WeightFormat format =
        settings_format(json_is(override, JSON_OBJECT) ? override : settings, scalar);
    bool fits = format.encoding != ENCODING_FLOAT && columns % format.group == 0;
    return quantized && fits ? format : (WeightFormat){.scalar = scalar};
}
