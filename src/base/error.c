#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

// Messages quote names from files and requests, which must not break the line or drive a terminal.
static void flatten(char *message) {
    for (char *at = message; *at; at++) {
        if ((unsigned char)*at < ' ' || *at == 0x7f) {
            *at = ' ';
        }
    }
}

static void write_message(Error *error, const char *format, va_list arguments, const char *cause) {
    char head[sizeof error->message];
    char whole[sizeof error->message];
    vsnprintf(head, sizeof head, format, arguments);
    snprintf(whole, sizeof whole, "%s%s%s", head, *cause ? ": " : "", cause);
    flatten(whole);
    memcpy(error->message, whole, strlen(whole) + 1);
}

void error_format(Error *error, ErrorCode code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_message(error, format, arguments, "");
    va_end(arguments);
    error->code = code;
}

static ErrorCode code_of_errno(int number) {
    switch (number) {
    case ENOENT:
        return ERROR_NOT_FOUND;
    case ENAMETOOLONG:
    case ENOTDIR:
    case EISDIR:
        return ERROR_INVALID; // The path is at fault, and not the system.
    case ENOMEM:
        return ERROR_MEMORY;
    default:
        return ERROR_IO;
    }
}

void error_format_errno(Error *error, const char *format, ...) {
    int number = errno;
    char storage[128];
    va_list arguments;
    va_start(arguments, format);
    write_message(error, format, arguments, strerror_r(number, storage, sizeof storage));
    va_end(arguments);
    error->code = code_of_errno(number);
}

void error_format_prefix(Error *error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_message(error, format, arguments, error->message);
    va_end(arguments);
}
