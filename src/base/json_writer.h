// Writes JSON into a buffer, placing commas and indentation. Check the buffer at the end.
#pragma once

#include "base/buffer.h"
#include "base/json.h"

// Start one as `JsonWriter writer = {.out = &buffer}`.
typedef struct {
    Buffer *out;
    int indent; // Spaces a level. 0 writes one compact line.
    int depth;
    bool has_sibling;
    bool has_key;
} JsonWriter;

// `key` is the member's name inside an object, and NULL elsewhere.
void json_begin_object(JsonWriter *writer, const char *key);
void json_end_object(JsonWriter *writer);
void json_begin_array(JsonWriter *writer, const char *key);
void json_end_array(JsonWriter *writer);

void json_write_null(JsonWriter *writer, const char *key);
void json_write_bool(JsonWriter *writer, const char *key, bool value);
void json_write_int(JsonWriter *writer, const char *key, int64_t value);
// Both write null for a value that is not finite. A float reads back as the same float32.
void json_write_double(JsonWriter *writer, const char *key, double value);
void json_write_float(JsonWriter *writer, const char *key, float value);
// Bytes that are not UTF-8 become U+FFFD.
void json_write_slice(JsonWriter *writer, const char *key, Slice value);
void json_write_text(JsonWriter *writer, const char *key, const char *value);
void json_write_tree(JsonWriter *writer, const char *key, const Json *value);

// A counted name for the next value, whose own `key` is then NULL.
void json_write_key(JsonWriter *writer, Slice key);

// Python's repr of a float: the shortest digits that read back, "1e-06", "2.0", "inf", "nan".
void json_append_python_float(Buffer *out, double value);
