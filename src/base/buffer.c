#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/checked.h"

#define SMALLEST_CAPACITY 192

static bool reserve(Buffer *buffer, size_t needed, Error *error) {
    if (buffer->bytes && needed <= buffer->capacity) {
        return true;
    }
    size_t capacity = size_max(needed, size_max(SMALLEST_CAPACITY, buffer->capacity / 2 * 3));
    char *bytes = budget_resize(buffer->budget, buffer->bytes, capacity, error);
    if (!bytes) {
        return false;
    }
    buffer->bytes = bytes;
    buffer->capacity = capacity;
    return true;
}

bool buffer_reserve(Buffer *buffer, size_t length, Error *error) {
    return reserve(buffer, size_add(length, buffer->length + 1), error);
}

void *buffer_extend(Buffer *buffer, size_t length) {
    Error ignored;
    if (buffer->failed || !buffer_reserve(buffer, length, &ignored)) {
        buffer->failed = true;
        return NULL;
    }
    buffer->length += length;
    buffer->bytes[buffer->length] = '\0';
    return buffer->bytes + buffer->length - length;
}

void buffer_append(Buffer *buffer, const void *bytes, size_t length) {
    void *room = buffer_extend(buffer, length);
    if (room && length > 0) {
        memcpy(room, bytes, length);
    }
}

void buffer_append_text(Buffer *buffer, const char *text) {
    buffer_append(buffer, text, strlen(text));
}

void buffer_append_byte(Buffer *buffer, char byte) {
    buffer_append(buffer, &byte, 1);
}

void buffer_printf(Buffer *buffer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t length = (size_t)vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);

    char *room = buffer_extend(buffer, length);
    if (room) {
        va_start(arguments, format);
        vsnprintf(room, length + 1, format, arguments);
        va_end(arguments);
    }
}

void buffer_truncate(Buffer *buffer, size_t length) {
    if (length < buffer->length) {
        buffer->length = length;
        buffer->bytes[length] = '\0';
    }
}

void buffer_consume(Buffer *buffer, size_t length) {
    if (length > 0) {
        memmove(buffer->bytes, buffer->bytes + length, buffer->length - length);
        buffer_truncate(buffer, buffer->length - length);
    }
}

bool buffer_check(const Buffer *buffer, Error *error) {
    if (buffer->failed) {
        return error_set(error, ERROR_MEMORY, "out of memory: the limit of %zu MiB is reached",
                         buffer->budget->limit / MIB);
    }
    return true;
}

void buffer_free(Buffer *buffer) {
    budget_free(buffer->bytes);
    *buffer = (Buffer){.budget = buffer->budget};
}
