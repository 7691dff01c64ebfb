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

bool config_of_head(Arena *arena, const Json **config, Error *error) {
    static const Json empty = {.type = JSON_OBJECT};
    const Json *type = json_get(*config, "model_type");
    if (!json_is(type, JSON_STRING) || strncmp(type->text.bytes, "qwen3_5", 7) != 0) {
        return error_set(error, ERROR_INVALID,
                         "--mtp writes the drafting head of a qwen3_5 model, and this is not one");
    }
    const Json *nested = json_get(*config, "text_config");
    const Json *text = json_is(nested, JSON_OBJECT) ? nested : *config;
    *config = &empty;
    return config_put_text(arena, config, "model_type", error, "\"qwen3_5_mtp\"") &&
           config_put(arena, config, "text_config", text, error);
}
