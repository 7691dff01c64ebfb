// Typed reading of a request's fields. A field knows its path, so every error names it.
// Null counts as absent, and an absent field leaves a reader's output as it was.
#pragma once

#include "base/json.h"
#include "server/failure.h"

typedef struct Field Field;

struct Field {
    const Json *value;   // NULL if it is absent or null.
    const Field *parent; // NULL for the body.
    const char *key;     // NULL for an item of an array.
    size_t index;
    Failure *failure;
};

// The result points to its parent, which must outlive it.
Field field_get(const Field *object, const char *key);
Field field_item(const Field *array, size_t index);
// How many items or members it has. 0 for any other type.
size_t field_count(const Field *field);

// As in "messages[2].content".
void field_write_path(const Field *field, char *path, size_t size);

PRINTF_LIKE(3) void field_format(const Field *field, ErrorCode code, const char *format, ...);
// These are false, to be returned. The message follows the path: "must be an array".
#define field_invalid(field, ...) (field_format(field, ERROR_INVALID, __VA_ARGS__), error_result())
#define field_unsupported(field, ...) \
    (field_format(field, ERROR_UNSUPPORTED, __VA_ARGS__), error_result())
// "is required", or "must be WANTED, not a number".
bool field_mismatch(const Field *field, const char *wanted);

bool field_expect(const Field *field, JsonType type);
// The same, but it may be absent.
bool field_allow(const Field *field, JsonType type);

// These read an optional member of `object`.
bool field_read_bool(const Field *object, const char *key, bool *out);
bool field_read_text(const Field *object, const char *key, Slice *out);
bool field_read_size(const Field *object, const char *key, size_t minimum, size_t maximum,
                     size_t *out);
// This one must be there.
bool field_require_text(const Field *object, const char *key, Slice *out);

// An array of ids below `vocabulary`, copied into `arena`.
bool field_read_tokens(const Field *array, size_t vocabulary, Arena *arena, const int32_t **tokens);
