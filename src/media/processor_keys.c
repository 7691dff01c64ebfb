#include "media/processor_keys.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/file.h"

static Keys read_file(Arena *arena, const char *folder, const char *file, Error *error) {
    Keys keys = {.file = file, .error = error};
    Path path;
    bool exists;
    if (folder && path_format(&path, error, "%s/%s", folder, file) &&
        path_check_name(path.text, &exists, error) && exists) {
        keys.object = json_read_file(arena, path.text, error);
    }
    if (keys.object && !json_is(keys.object, JSON_OBJECT)) {
        error_format(error, ERROR_INVALID, "%s must hold an object", file);
    }
    return keys;
}

Keys keys_of_processor(Arena *arena, const char *folder, const char *part, Error *error) {
    error->code = ERROR_NONE;
    Keys keys = keys_within(read_file(arena, folder, "processor_config.json", error), part);
    if (keys.object || !keys_ok(keys)) {
        return keys;
    }
    return read_file(arena, folder, "preprocessor_config.json", error);
}

void keys_fail(Keys keys, ErrorCode code, const char *key, const char *format, ...) {
    if (!keys_ok(keys)) {
        return;
    }
    char cause[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    error_format(keys.error, code, "%s: %s %s", keys.file, key, cause);
}

static const Json *find(Keys keys, const char *key) {
    const Json *value = json_get(keys.object, key);
    return json_is_set(value) ? value : NULL;
}

Keys keys_within(Keys keys, const char *key) {
    keys.object = find(keys, key);
    if (keys.object && !json_is(keys.object, JSON_OBJECT)) {
        keys_fail(keys, ERROR_INVALID, key, "must be an object");
    }
    return keys;
}

static int64_t whole_number(Keys keys, const char *key, int64_t fallback, int64_t least,
                            int64_t most) {
    const Json *value = find(keys, key);
    int64_t number = fallback;
    if (value && (!json_to_int(value, &number) || number < least || number > most)) {
        keys_fail(keys, ERROR_INVALID, key, "must be a whole number from %lld to %lld",
                  (long long)least, (long long)most);
        return fallback;
    }
    return number;
}

size_t keys_count(Keys keys, const char *key, size_t fallback, size_t most) {
    return (size_t)whole_number(keys, key, (int64_t)fallback, 1, (int64_t)most);
}

int32_t keys_token(Keys keys, const char *key, int32_t fallback) {
    return (int32_t)whole_number(keys, key, fallback, 0, INT32_MAX);
}

double keys_number(Keys keys, const char *key, double fallback, double least, double most) {
    const Json *value = find(keys, key);
    double number = fallback;
    if (value && !(json_to_double(value, &number) && number >= least && number <= most)) {
        keys_fail(keys, ERROR_INVALID, key, "must be a number from %g to %g", least, most);
        return fallback;
    }
    return number;
}

bool keys_flag(Keys keys, const char *key, bool fallback) {
    const Json *value = find(keys, key);
    if (value && !json_is(value, JSON_BOOL)) {
        keys_fail(keys, ERROR_INVALID, key, "must be true or false");
    }
    return json_is(value, JSON_BOOL) ? value->boolean : fallback;
}

void keys_numbers(Keys keys, const char *key, double *values, size_t count) {
    const Json *value = find(keys, key);
    bool is_list = json_is(value, JSON_ARRAY) && value->count == count;
    for (size_t i = 0; value && i < count; i++) {
        if (!json_to_double(is_list ? &value->items[i] : value, &values[i]) ||
            !isfinite(values[i])) {
            keys_fail(keys, ERROR_INVALID, key, "must be a number or a list of %zu", count);
        }
    }
}

void keys_divisors(Keys keys, const char *key, double *values, size_t count) {
    keys_numbers(keys, key, values, count);
    for (size_t i = 0; i < count; i++) {
        if (fabs(values[i]) < 1e-12) {
            keys_fail(keys, ERROR_INVALID, key, "must not be zero");
        }
    }
}
