#include "text/tokenizer/fields.h"

#include "text/tokenizer/characters.h"

const Json *field_require(const Json *object, const char *key, JsonType type, Error *error) {
    const Json *value = json_get(object, key);
    if (!json_is(value, type)) {
        error_format(error, ERROR_INVALID, "%s: expected %s, found %s", key,
                     json_describe(&(Json){.type = type}), json_describe(value));
        return NULL;
    }
    return value;
}

bool field_flag(const Json *object, const char *key, bool *flag, Error *error) {
    if (!json_is_set(json_get(object, key))) {
        return true;
    }
    const Json *value = field_require(object, key, JSON_BOOL, error);
    *flag = json_is_true(value);
    return value != NULL;
}

bool field_text(const Json *object, const char *key, Arena *arena, Slice *text, Error *error) {
    const Json *value = field_require(object, key, JSON_STRING, error);
    if (!value) {
        return false;
    }
    text->bytes = arena_copy(arena, value->text.bytes, value->text.length, error);
    text->length = value->text.length;
    return text->bytes != NULL;
}

bool field_character(const Json *object, const char *key, Arena *arena, Slice *text, Error *error) {
    if (!field_text(object, key, arena, text, error)) {
        return false;
    }
    size_t size = 0;
    character_next(*text, &size); // Of an empty string, this reads the NUL.
    return size == text->length ||
           error_set(error, ERROR_INVALID, "%s: expected one character", key);
}

int field_choice(const Json *object, const char *key, const char *const *names, Error *error) {
    const Json *value = field_require(object, key, JSON_STRING, error);
    if (!value) {
        return -1;
    }
    for (int i = 0; names[i]; i++) {
        if (slice_is(value->text, names[i])) {
            return i;
        }
    }
    error_format(error, ERROR_UNSUPPORTED, "%s: \"%.*s\" is not supported", key,
                 SLICE_ARGS(value->text));
    return -1;
}

// The depth of the JSON tree bounds the recursion.
static bool read_steps(const Json *step, const char *list_key, StepReader *read, void *owner,
                       Error *error) {
    if (!json_is_text(json_get(step, "type"), "Sequence")) {
        return read(owner, step, error);
    }
    const Json *list = field_require(step, list_key, JSON_ARRAY, error);
    for (size_t i = 0; list && i < list->count; i++) {
        if (!read_steps(&list->items[i], list_key, read, owner, error)) {
            return error_prefix(error, "%s[%zu]", list_key, i);
        }
    }
    return list != NULL;
}

bool field_steps(const Json *root, const char *key, const char *list_key, StepReader *read,
                 void *owner, Error *error) {
    const Json *stage = json_get(root, key);
    return !json_is_set(stage) || read_steps(stage, list_key, read, owner, error) ||
           error_prefix(error, "%s", key);
}

bool field_metaspace(const Json *step, Arena *arena, Slice *replacement, PrependScheme *scheme,
                     Error *error) {
    static const char *const schemes[] = {"always", "first", "never", NULL};
    bool add_prefix_space = true; // What older files have in place of a scheme.
    if (!field_character(step, "replacement", arena, replacement, error) ||
        !field_flag(step, "add_prefix_space", &add_prefix_space, error)) {
        return false;
    }
    int choice = add_prefix_space ? PREPEND_ALWAYS : PREPEND_NEVER;
    if (json_is_set(json_get(step, "prepend_scheme"))) {
        choice = field_choice(step, "prepend_scheme", schemes, error);
    }
    if (choice < 0) {
        return false;
    }
    *scheme = (PrependScheme)choice;
    return add_prefix_space || choice == PREPEND_NEVER ||
           error_set(error, ERROR_INVALID, "add_prefix_space contradicts prepend_scheme");
}
