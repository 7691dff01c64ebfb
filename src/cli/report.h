// The JSON that a reporting command prints under --json: one object on one line.
#pragma once

#include "base/json_writer.h"

// Opens the object. `buffer` must be empty.
JsonWriter report_begin(Buffer *buffer);
// As 16 hexadecimal digits, because JSON's readers round large numbers.
void report_write_hash(JsonWriter *writer, const char *key, uint64_t hash);
// Closes the object, prints it and frees the buffer.
bool report_print(JsonWriter *writer, Error *error);
