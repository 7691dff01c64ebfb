#include "models/config.h"

#include <float.h>
#include <stdarg.h>
#include <stdio.h>

void config_fail(Config config, ErrorCode code, const char *key, const char *format, ...) {
    if (!config_ok(config)) {
        return;
    }
    char fault[sizeof config.error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fault, sizeof fault, format, arguments);
    va_end(arguments);
    error_format(config.error, code, "config.json: %s%s%s %s", config.name ? config.name : "",
                 config.name ? "." : "", key, fault);
}

static void fail_type(Config config, const char *key, const char *wanted) {
    const Json *value = json_get(config.object, key);
    if (!json_is_set(value)) {
        config_fail(config, ERROR_INVALID, key, "is missing");
    } else if (json_is(value, JSON_NUMBER)) {
        config_fail(config, ERROR_INVALID, key, "must be %s, not %.*s", wanted,
                    SLICE_ARGS(value->text));
    } else {
        config_fail(config, ERROR_INVALID, key, "must be %s, not %s", wanted, json_describe(value));
    }
}

bool config_has(Config config, const char *key) {
    return json_is_set(json_get(config.object, key));
}

Config config_object(Config config, const char *key) {
    const Json *value = json_get(config.object, key);
    if (json_is_set(value) && !json_is(value, JSON_OBJECT)) {
        fail_type(config, key, "an object");
    }
    return (Config){value, key, config.error};
}

size_t config_count(Config config, const char *key, size_t fallback, size_t most) {
    if (!config_has(config, key) && fallback != CONFIG_REQUIRED) {
        return fallback;
    }
    int64_t value;
    if (json_to_int(json_get(config.object, key), &value) && value >= 1 && (size_t)value <= most) {
        return (size_t)value;
    }
    char wanted[64];
    snprintf(wanted, sizeof wanted, "a whole number from 1 to %zu", most);
    fail_type(config, key, wanted);
    return 1;
}

size_t config_count_or_zero(Config config, const char *key, size_t fallback, size_t most) {
    const Json *value = json_get(config.object, key);
    int64_t number;
    if (!value) {
        return fallback;
    }
    if (json_is(value, JSON_NULL) || (json_to_int(value, &number) && number == 0)) {
        return 0;
    }
    return config_count(config, key, CONFIG_REQUIRED, most);
}

size_t config_size(Config config, const char *key, size_t fallback) {
    return config_count(config, key, fallback, CONFIG_MAX_SIZE);
}

double config_positive(Config config, const char *key, double fallback) {
    if (!config_has(config, key) && fallback != CONFIG_REQUIRED) {
        return fallback;
    }
    double value;
    if (json_to_double(json_get(config.object, key), &value) && value >= FLT_MIN &&
        value <= FLT_MAX) {
        return value;
    }
    fail_type(config, key, "a finite number above 0");
    return 1;
}

bool config_flag(Config config, const char *key, bool fallback) {
    const Json *value = json_get(config.object, key);
    if (json_is(value, JSON_BOOL)) {
        return value->boolean;
    }
    if (json_is_set(value)) {
        fail_type(config, key, "true or false");
    }
    return fallback;
}

const char *config_text(Config config, const char *key, const char *fallback) {
    const Json *value = json_get(config.object, key);
    if (json_is(value, JSON_STRING) && strlen(value->text.bytes) == value->text.length) {
        return value->text.bytes;
    }
    if (json_is_set(value) || !fallback) {
        fail_type(config, key, "a name");
    }
    return fallback ? fallback : "";
}

void config_refuse(Config config, const char *key) {
    const Json *value = json_get(config.object, key);
    if (json_is_set(value) && !(json_is(value, JSON_BOOL) && !value->boolean)) {
        config_fail(config, ERROR_UNSUPPORTED, key, "changes the arithmetic and is not supported");
    }
}
