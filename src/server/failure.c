#include "server/failure.h"

#include <stdio.h>

#include "server/http.h"

unsigned failure_status(const Failure *failure) {
    if (failure->status) {
        return failure->status;
    }
    switch (failure->error.code) {
    case ERROR_INVALID:
    case ERROR_UNSUPPORTED:
    case ERROR_CONTEXT_FULL:
        return HTTP_BAD_REQUEST;
    case ERROR_NOT_FOUND:
        return HTTP_NOT_FOUND;
    case ERROR_QUEUE_FULL:
        return HTTP_TOO_MANY_REQUESTS;
    case ERROR_MEMORY:
    case ERROR_CANCELLED:
    case ERROR_DEVICE:
        return HTTP_UNAVAILABLE;
    default:
        return HTTP_SERVER_ERROR;
    }
}

bool failure_blame(Failure *failure, const char *field) {
    if (failure_status(failure) == HTTP_BAD_REQUEST && !*failure->field) {
        snprintf(failure->field, sizeof failure->field, "%s", field);
    }
    return false;
}
