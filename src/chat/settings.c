#include "chat/settings.h"

#include <float.h>
#include <math.h>

#include "base/system.h"

typedef struct {
    const char *name;
    double neutral;
    double least;
    double most;
    bool whole;
    const char *range; // Follows "must be".
} Rule;

#define LARGEST_COUNT 0x1p64

static const Rule rules[SETTING_COUNT] = {
    [SETTING_TEMPERATURE] = {"temperature", 1, 0, 100, false, "a number from 0 to 100"},
    [SETTING_TOP_K] = {"top_k", 0, -1, LARGEST_COUNT, true, "a whole number, -1 or more"},
    [SETTING_TOP_P] = {"top_p", 1, 0, 1, false, "a number from 0 to 1"},
    [SETTING_MIN_P] = {"min_p", 0, 0, 1, false, "a number from 0 to 1"},
    [SETTING_REPETITION_PENALTY] = {"repetition_penalty", 1, FLT_MIN, 100, false,
                                    "a number above 0, at most 100"},
    [SETTING_PRESENCE_PENALTY] = {"presence_penalty", 0, -2, 2, false, "a number from -2 to 2"},
    [SETTING_FREQUENCY_PENALTY] = {"frequency_penalty", 0, -2, 2, false, "a number from -2 to 2"},
    [SETTING_MAX_TOKENS] = {"max_tokens", -1, -1, LARGEST_COUNT, true,
                            "a whole number, -1 or more"},
};

const char *setting_name(Setting setting) {
    return rules[setting].name;
}

bool settings_set(Settings *settings, Setting setting, double value, Error *error) {
    const Rule *rule = &rules[setting];
    if (!(value >= rule->least && value <= rule->most) || (rule->whole && value != floor(value))) {
        return error_set(error, ERROR_INVALID, "%s must be %s, not %.9g", rule->name, rule->range,
                         value);
    }
    settings->is_set[setting] = true;
    settings->values[setting] = value;
    return true;
}

bool settings_set_json(Settings *settings, Setting setting, const Json *value, Error *error) {
    double number;
    if (!json_is_set(value)) {
        return true;
    }
    if (!json_to_double(value, &number)) {
        return error_set(error, ERROR_INVALID, "%s must be %s, not %s", rules[setting].name,
                         rules[setting].range, json_describe(value));
    }
    return settings_set(settings, setting, number, error);
}

// Any signed or unsigned 64-bit integer. -1 asks for a random seed, as llama.cpp's clients mean it.
static bool set_seed(Settings *settings, Slice digits, Error *error) {
    bool negative = slice_starts_with(digits, "-");
    bool valid = digits.length > negative;
    uint64_t magnitude = 0;
    for (size_t i = negative; valid && i < digits.length; i++) {
        unsigned digit = (unsigned)digits.bytes[i] - '0';
        valid = digit <= 9 && !__builtin_mul_overflow(magnitude, 10, &magnitude) &&
                !__builtin_add_overflow(magnitude, digit, &magnitude);
    }
    if (!valid || (negative && magnitude > (uint64_t)1 << 63)) {
        return error_set(error, ERROR_INVALID, "seed must be a 64-bit whole number, not %.*s",
                         SLICE_ARGS(digits));
    }
    settings->has_seed = true;
    settings->seed = negative ? -magnitude : magnitude;
    settings->seed_is_random = negative && magnitude == 1;
    return true;
}

static bool read_seed(Settings *settings, const Json *seed, Error *error) {
    if (!json_is_set(seed)) {
        return true;
    }
    if (seed->type != JSON_NUMBER) {
        return error_set(error, ERROR_INVALID, "seed must be a 64-bit whole number, not %s",
                         json_describe(seed));
    }
    // Clients whose numbers are all floats write 7 as 7.0.
    Slice digits = seed->text;
    digits.length -= slice_ends_with(digits, ".0") ? 2 : 0;
    return set_seed(settings, digits, error);
}

bool settings_read(Settings *settings, const Json *object, Error *error) {
    for (Setting setting = 0; setting < SETTING_COUNT; setting++) {
        if (!settings_set_json(settings, setting, json_get(object, rules[setting].name), error)) {
            return false;
        }
    }
    return read_seed(settings, json_get(object, "seed"), error);
}

void settings_inherit(Settings *settings, const Settings *fallback) {
    for (Setting setting = 0; setting < SETTING_COUNT; setting++) {
        if (!settings->is_set[setting]) {
            settings->is_set[setting] = fallback->is_set[setting];
            settings->values[setting] = fallback->values[setting];
        }
    }
    if (!settings->has_seed) {
        settings->has_seed = fallback->has_seed;
        settings->seed_is_random = fallback->seed_is_random;
        settings->seed = fallback->seed;
    }
}

static double value_of(const Settings *settings, Setting setting) {
    return settings->is_set[setting] ? settings->values[setting] : rules[setting].neutral;
}

// -1 is as good as too many to count: both mean no limit.
static size_t limit_of(const Settings *settings, Setting setting) {
    double value = value_of(settings, setting);
    return value < 0 || value >= (double)SIZE_MAX ? SIZE_MAX : (size_t)value;
}

Sampling settings_sampling(const Settings *settings) {
    size_t top_k = limit_of(settings, SETTING_TOP_K);
    return (Sampling){
        .temperature = (float)value_of(settings, SETTING_TEMPERATURE),
        .top_k = top_k == SIZE_MAX ? 0 : top_k,
        .top_p = (float)value_of(settings, SETTING_TOP_P),
        .min_p = (float)value_of(settings, SETTING_MIN_P),
        .repetition_penalty = (float)value_of(settings, SETTING_REPETITION_PENALTY),
        .presence_penalty = (float)value_of(settings, SETTING_PRESENCE_PENALTY),
        .frequency_penalty = (float)value_of(settings, SETTING_FREQUENCY_PENALTY),
        .seed = settings->has_seed && !settings->seed_is_random ? settings->seed : system_entropy(),
    };
}

size_t settings_max_tokens(const Settings *settings) {
    return limit_of(settings, SETTING_MAX_TOKENS);
}
