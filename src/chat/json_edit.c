#include "chat/json_edit.h"

#include "base/checked.h"

bool json_set(Arena *arena, Json *object, const char *key, const Json *value, Error *error) {
    JsonMember *members = arena_alloc(arena, size_mul(object->count + 1, sizeof *members), error);
    if (!members) {
        return false;
    }
    size_t count = 0;
    for (size_t i = 0; i < object->count; i++) {
        if (!slice_is(object->members[i].key, key)) {
            members[count++] = object->members[i];
        } else if (value) {
            members[count++] = (JsonMember){slice_of(key), *value};
            value = NULL;
        }
    }
    if (value) {
        members[count++] = (JsonMember){slice_of(key), *value};
    }
    object->members = members;
    object->count = count;
    return true;
}

bool json_set_string(Arena *arena, Json *object, const char *key, Slice text, Error *error) {
    Json value = json_string(text);
    return json_set(arena, object, key, &value, error);
}
