// Anthropic's error object.
#include "server/anthropic.h"

static const char *type_of(const Failure *failure) {
    switch (failure_status(failure)) {
    case HTTP_UNAUTHORIZED:
        return "authentication_error";
    case HTTP_FORBIDDEN:
        return "permission_error";
    case HTTP_NOT_FOUND:
        return "not_found_error";
    case HTTP_CONTENT_TOO_LARGE:
    case HTTP_HEADERS_TOO_LARGE:
        return "request_too_large";
    case HTTP_TOO_MANY_REQUESTS:
        return "rate_limit_error";
    case HTTP_SERVER_ERROR:
        return "api_error";
    case HTTP_UNAVAILABLE:
        return failure->error.code == ERROR_DEVICE ? "api_error" : "overloaded_error";
    default:
        return "invalid_request_error";
    }
}

void anthropic_write_error(JsonWriter *json, const Failure *failure) {
    json_write_text(json, "type", "error");
    json_begin_object(json, "error");
    json_write_text(json, "type", type_of(failure));
    json_write_text(json, "message", failure->error.message);
    json_end_object(json);
}
