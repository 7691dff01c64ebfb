// The version, and errors as the public interface reports them.
#include <stdarg.h>
#include <stdio.h>

#include "api/handles.h"

static _Thread_local Error last_error;

const char *apus_version(void) {
    return APUS_VERSION;
}

const char *apus_last_error(void) {
    return last_error.message;
}

ApusStatus status_of_error(const Error *error) {
    last_error = *error;
    switch (error->code) {
    case ERROR_UNSUPPORTED:
        return APUS_ERROR_UNSUPPORTED;
    case ERROR_NOT_FOUND:
        return APUS_ERROR_NOT_FOUND;
    case ERROR_CONTEXT_FULL:
        return APUS_ERROR_CONTEXT_FULL;
    case ERROR_MEMORY:
        return APUS_ERROR_MEMORY;
    case ERROR_IO:
        return APUS_ERROR_IO;
    case ERROR_CANCELLED:
        return APUS_ERROR_CANCELLED;
    case ERROR_DEVICE:
        return APUS_ERROR_DEVICE;
    case ERROR_QUEUE_FULL:
        return APUS_ERROR_QUEUE_FULL;
    case ERROR_NONE:
    case ERROR_INVALID:
        break;
    }
    return APUS_ERROR_INVALID;
}

ApusStatus status_printf(ApusStatus status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(last_error.message, sizeof last_error.message, format, arguments);
    va_end(arguments);
    return status;
}
