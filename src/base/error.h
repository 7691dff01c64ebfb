// How every failure travels: a function returns false or NULL and fills in its last argument.
#pragma once

#include <stdbool.h>

typedef enum {
    ERROR_NONE,
    ERROR_INVALID,      // The input is wrong: a request, a flag, a damaged file.
    ERROR_UNSUPPORTED,  // The input may be right, but Apus does not implement it.
    ERROR_NOT_FOUND,    // No such file or model.
    ERROR_CONTEXT_FULL, // The prompt does not fit the context.
    ERROR_MEMORY,       // The budget or the system refused memory.
    ERROR_IO,           // The disk, the network or the operating system failed.
    ERROR_CANCELLED,    // The caller or a shutdown ended the work.
    ERROR_DEVICE,       // A GPU or its driver is missing or has failed. A model on it runs no more.
    ERROR_QUEUE_FULL,   // Too many requests are waiting. The same one may succeed later.
} ErrorCode;

typedef struct {
    ErrorCode code;
    char message[768]; // One line that names the cause, with no full stop.
} Error;

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

PRINTF_LIKE(3) void error_format(Error *error, ErrorCode code, const char *format, ...);
PRINTF_LIKE(2) void error_format_errno(Error *error, const char *format, ...);
PRINTF_LIKE(2) void error_format_prefix(Error *error, const char *format, ...);

static inline bool error_result(void) {
    return false;
}

// These are false, to be returned. They are macros so that analyzers see that too.
#define error_set(error, code, ...) (error_format(error, code, __VA_ARGS__), error_result())
// Appends ": " and errno's text. The code is ERROR_IO, unless errno blames a path or memory.
#define error_from_errno(error, ...) (error_format_errno(error, __VA_ARGS__), error_result())
// Puts "CONTEXT: " before an error's message.
#define error_prefix(error, ...) (error_format_prefix(error, __VA_ARGS__), error_result())
