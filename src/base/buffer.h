// Growing bytes: text being written, or an array of records.
// A failed append is remembered and later ones do nothing, so a writer checks once, at the end.
#pragma once

#include "base/budget.h"
#include "base/slice.h"

// Start one as `Buffer buffer = {.budget = budget}`.
typedef struct {
    Budget *budget;
    char *bytes; // NULL until the first append; afterwards aligned, with a NUL after the end.
    size_t length;
    size_t capacity;
    bool failed;
} Buffer;

// Adds `length` bytes for the caller to fill, or gives NULL.
void *buffer_extend(Buffer *buffer, size_t length);
// Makes room for `length` more bytes. Failing to do so is not remembered.
bool buffer_reserve(Buffer *buffer, size_t length, Error *error);
void buffer_append(Buffer *buffer, const void *bytes, size_t length);
void buffer_append_text(Buffer *buffer, const char *text);
void buffer_append_byte(Buffer *buffer, char byte);
PRINTF_LIKE(2) void buffer_printf(Buffer *buffer, const char *format, ...);

// Keeps the first `length` bytes.
void buffer_truncate(Buffer *buffer, size_t length);
// Removes the first `length` bytes.
void buffer_consume(Buffer *buffer, size_t length);

// False, with ERROR_MEMORY, if any append has failed.
bool buffer_check(const Buffer *buffer, Error *error);
// The buffer can be used again.
void buffer_free(Buffer *buffer);

static inline Slice buffer_slice(const Buffer *buffer) {
    return (Slice){buffer->bytes ? buffer->bytes : "", buffer->length};
}
