// Generation settings that each layer may leave open: a request beats a flag, which beats the
// model's config. Their names and ranges are stated here once, for every front end.
#pragma once

#include "base/json.h"
#include "engine/sampling.h"

typedef enum {
    SETTING_TEMPERATURE,
    SETTING_TOP_K, // -1 is taken as 0, which is off.
    SETTING_TOP_P,
    SETTING_MIN_P,
    SETTING_REPETITION_PENALTY,
    SETTING_PRESENCE_PENALTY,
    SETTING_FREQUENCY_PENALTY,
    SETTING_MAX_TOKENS, // -1 is as many as the context holds, which is also the default.
    SETTING_COUNT,
} Setting;

// A zeroed one sets nothing.
typedef struct {
    bool is_set[SETTING_COUNT];
    double values[SETTING_COUNT];
    bool has_seed;       // With none in any layer, each reply draws its own.
    bool seed_is_random; // The same, in spite of a seed in a lower layer.
    uint64_t seed;
} Settings;

// As JSON spells it: "top_p".
const char *setting_name(Setting setting);

// A value out of range gives ERROR_INVALID: "top_p must be a number from 0 to 1, not 1.5".
bool settings_set(Settings *settings, Setting setting, double value, Error *error);
// The same from JSON. An absent or null value changes nothing.
bool settings_set_json(Settings *settings, Setting setting, const Json *value, Error *error);
// Reads every setting, and "seed", from the members of that name. Messages begin with the name.
bool settings_read(Settings *settings, const Json *object, Error *error);

// Fills what `settings` leaves open from `fallback`.
void settings_inherit(Settings *settings, const Settings *fallback);

// What is still open is neutral, and an open seed is drawn afresh. There are no biases.
Sampling settings_sampling(const Settings *settings);
// SIZE_MAX for no limit.
size_t settings_max_tokens(const Settings *settings);
