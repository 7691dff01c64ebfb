#include "server/fields.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/checked.h"

static Field child(const Field *parent, const Json *value, const char *key, size_t index) {
    return (Field){json_is_set(value) ? value : NULL, parent, key, index, parent->failure};
}

Field field_get(const Field *object, const char *key) {
    return child(object, json_get(object->value, key), key, 0);
}

Field field_item(const Field *array, size_t index) {
    return child(array, &array->value->items[index], NULL, index);
}

size_t field_count(const Field *field) {
    bool has_count = json_is(field->value, JSON_ARRAY) || json_is(field->value, JSON_OBJECT);
    return has_count ? field->value->count : 0;
}

// The depth is that of the calling code, not of the request.
void field_write_path(const Field *field, char *path, size_t size) {
    if (!field->parent) {
        *path = '\0';
        return;
    }
    field_write_path(field->parent, path, size);
    size_t used = strlen(path);
    if (field->key) {
        snprintf(path + used, size - used, "%s%s", used > 0 ? "." : "", field->key);
    } else {
        snprintf(path + used, size - used, "[%zu]", field->index);
    }
}

void field_format(const Field *field, ErrorCode code, const char *format, ...) {
    Failure *failure = field->failure;
    char complaint[sizeof failure->error.message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(complaint, sizeof complaint, format, arguments);
    va_end(arguments);
    field_write_path(field, failure->field, sizeof failure->field);
    error_format(&failure->error, code, "%s %s", field->parent ? failure->field : "the body",
                 complaint);
}

bool field_mismatch(const Field *field, const char *wanted) {
    if (!field->value) {
        return field_invalid(field, "is required, and must be %s", wanted);
    }
    return field_invalid(field, "must be %s, not %s", wanted, json_describe(field->value));
}

bool field_expect(const Field *field, JsonType type) {
    return json_is(field->value, type) ||
           field_mismatch(field, json_describe(&(Json){.type = type}));
}

bool field_allow(const Field *field, JsonType type) {
    return !field->value || field_expect(field, type);
}

bool field_read_bool(const Field *object, const char *key, bool *out) {
    Field field = field_get(object, key);
    if (json_is(field.value, JSON_BOOL)) {
        *out = field.value->boolean;
    }
    return field_allow(&field, JSON_BOOL);
}

bool field_read_text(const Field *object, const char *key, Slice *out) {
    return !field_get(object, key).value || field_require_text(object, key, out);
}

bool field_require_text(const Field *object, const char *key, Slice *out) {
    Field field = field_get(object, key);
    if (json_is(field.value, JSON_STRING)) {
        *out = field.value->text;
    }
    return field_expect(&field, JSON_STRING);
}

static bool read_in_range(const Field *field, const char *what, size_t minimum, size_t maximum,
                          size_t *out) {
    int64_t number;
    if (json_to_int(field->value, &number) && number >= 0 && (size_t)number >= minimum &&
        (size_t)number <= maximum) {
        *out = (size_t)number;
        return true;
    }
    Slice found = json_is(field->value, JSON_NUMBER) ? field->value->text
                                                     : slice_of(json_describe(field->value));
    return field_invalid(field, "must be %s from %zu to %zu, not %.*s", what, minimum, maximum,
                         SLICE_ARGS(found));
}

bool field_read_size(const Field *object, const char *key, size_t minimum, size_t maximum,
                     size_t *out) {
    Field field = field_get(object, key);
    return !field.value || read_in_range(&field, "a whole number", minimum, maximum, out);
}

bool field_read_tokens(const Field *array, size_t vocabulary, Arena *arena,
                       const int32_t **tokens) {
    if (!field_expect(array, JSON_ARRAY)) {
        return false;
    }
    size_t count = field_count(array);
    int32_t *ids = arena_alloc(arena, size_mul(count, sizeof *ids), &array->failure->error);
    if (!ids) {
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        Field item = field_item(array, i);
        size_t id;
        if (!read_in_range(&item, "a token id", 0, vocabulary - 1, &id)) {
            return false;
        }
        ids[i] = (int32_t)id;
    }
    *tokens = ids;
    return true;
}
