// Builds JSON trees for templates out of parts that stay as they are.
#pragma once

#include "base/json.h"

static inline Json json_string(Slice text) {
    return (Json){.type = JSON_STRING, .text = text.bytes ? text : slice_of("")};
}

static inline Json json_array(const Json *items, size_t count) {
    return (Json){.type = JSON_ARRAY, .count = count, .items = items};
}

// Makes `*object` a copy of itself in which `key` is `*value`, or is absent if that is NULL.
// Members keep their order, which shows in a prompt.
bool json_set(Arena *arena, Json *object, const char *key, const Json *value, Error *error);
bool json_set_string(Arena *arena, Json *object, const char *key, Slice text, Error *error);
