// JSON trees. They keep key order and the text of numbers, and live in the caller's arena.
#pragma once

#include <stdint.h>

#include "base/arena.h"
#include "base/slice.h"

#define JSON_MAX_DEPTH 256

typedef enum {
    JSON_NULL,
    JSON_BOOL,
    JSON_NUMBER,
    JSON_STRING,
    JSON_ARRAY,
    JSON_OBJECT,
} JsonType;

typedef struct Json Json;
typedef struct JsonMember JsonMember;

struct Json {
    JsonType type;
    union {
        bool boolean;
        Slice text; // A string's valid UTF-8, or a number as written. A NUL follows it.
        struct {
            size_t count;
            union {
                const Json *items;
                const JsonMember *members; // A repeated key keeps its first place and last value.
            };
        };
    };
};

struct JsonMember {
    Slice key; // A NUL follows it.
    Json value;
};

typedef struct {
    size_t max_values;     // 0 leaves only the budget as a limit.
    bool allow_non_finite; // NaN and Infinity, which Python writes into config files.
} JsonOptions;

// The tree does not point into `text`. A byte-order mark is skipped, a lone surrogate becomes
// U+FFFD, and an error gives the line and column.
const Json *json_parse(Arena *arena, Slice text, JsonOptions options, Error *error);
// Parses a config-like file. Errors begin with the path.
const Json *json_read_file(Arena *arena, const char *path, Error *error);

// Everything below accepts NULL for a value, so lookups chain.

// NULL if `object` is no object or lacks the key. It searches in order.
const Json *json_get(const Json *object, const char *key);

static inline bool json_is(const Json *value, JsonType type) {
    return value && value->type == type;
}

// Neither absent nor null.
static inline bool json_is_set(const Json *value) {
    return value && value->type != JSON_NULL;
}

static inline bool json_is_true(const Json *value) {
    return json_is(value, JSON_BOOL) && value->boolean;
}

static inline bool json_is_text(const Json *value, const char *text) {
    return json_is(value, JSON_STRING) && slice_is(value->text, text);
}

// False if the value is no number. json_to_int also wants a whole one in range: 3.0 is, 3.5 not.
bool json_to_double(const Json *value, double *out);
bool json_to_int(const Json *value, int64_t *out);
// "a string", "an array", "nothing" and so on, for messages.
const char *json_describe(const Json *value);
