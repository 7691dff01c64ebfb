#include "convert/config_edit.h"

#include <stdarg.h>
#include <stdio.h>

bool config_put(Arena *arena, const Json **config, const char *key, const Json *value,
                Error *error) {
    const Json *old = *config;
    Json *copy = arena_alloc(arena, sizeof *copy, error);
    JsonMember *members = arena_alloc(arena, (old->count + 1) * sizeof *members, error);
    if (!copy || !members) {
        return false;
    }
    *copy = (Json){.type = JSON_OBJECT, .members = members};
    for (size_t i = 0; i < old->count; i++) {
        if (!slice_is(old->members[i].key, key)) {
            members[copy->count++] = old->members[i];
        } else if (value) {
            members[copy->count++] = (JsonMember){slice_of(key), *value};
        }
    }
    if (value && !json_get(old, key)) {
        members[copy->count++] = (JsonMember){slice_of(key), *value};
    }
    *config = copy;
    return true;
}

bool config_put_text(Arena *arena, const Json **config, const char *key, Error *error,
                     const char *format, ...) {
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    const Json *value = json_parse(arena, slice_of(text), (JsonOptions){0}, error);
    return value && config_put(arena, config, key, value, error);
}

bool config_put_quantization(Arena *arena, const Json **config, const Json *settings,
                             Error *error) {
    return config_put(arena, config, "quantization", settings, error) &&
           config_put(arena, config, "quantization_config", settings, error);
}
