// Typed reading of config.json. The first fault is remembered and later reads give harmless
// values, so a family reads all of its settings and checks once.
#pragma once

#include "base/json.h"

// Above every real dimension, and low enough that a product of three fits a size_t.
#define CONFIG_MAX_SIZE ((size_t)1 << 20)
// As a fallback: the key must be there.
#define CONFIG_REQUIRED 0

typedef struct {
    const Json *object;
    const char *name; // Of the key that holds this object, or NULL at the top.
    Error *error;     // Its code is ERROR_NONE until a read fails.
} Config;

static inline bool config_ok(Config config) {
    return config.error->code == ERROR_NONE;
}

// Records "config.json: KEY ..." unless there is a fault already.
PRINTF_LIKE(4)
void config_fail(Config config, ErrorCode code, const char *key, const char *format, ...);

// In all of these, null counts as absent.
bool config_has(Config config, const char *key);
// Reads as empty if the key is absent.
Config config_object(Config config, const char *key);
// From 1 to `most`.
size_t config_count(Config config, const char *key, size_t fallback, size_t most);
// From 0 to `most`. Here null means 0.
size_t config_count_or_zero(Config config, const char *key, size_t fallback, size_t most);
size_t config_size(Config config, const char *key, size_t fallback);
// Finite and above zero, also as a float32.
double config_positive(Config config, const char *key, double fallback);
bool config_flag(Config config, const char *key, bool fallback);
const char *config_text(Config config, const char *key, const char *fallback);

// Refuses a setting that is there and is not false.
void config_refuse(Config config, const char *key);
