// OpenAI's error object.
#include "server/connections.h"
#include "server/openai.h"
#include "server/sse.h"

_Static_assert(MAX_CONNECTIONS == 576, "the message gives the limit");
const char openai_busy_response[] =
    "{\"error\":{\"message\":\"the server is at its limit of 576 connections, or of memory\","
    "\"type\":\"server_error\",\"param\":null,\"code\":\"overloaded\"}}";

static const char *code_of(const Failure *failure) {
    if (failure->code) {
        return failure->code;
    }
    switch (failure->status) {
    case HTTP_UNAUTHORIZED:
        return "invalid_api_key";
    case HTTP_FORBIDDEN:
        return "forbidden";
    case HTTP_METHOD_NOT_ALLOWED:
        return "method_not_allowed";
    case HTTP_CONTENT_TOO_LARGE:
    case HTTP_HEADERS_TOO_LARGE:
        return "request_too_large";
    case HTTP_SERVER_ERROR:
        return "internal_error";
    default:
        break;
    }
    switch (failure->error.code) {
    case ERROR_INVALID:
        return *failure->field ? "invalid_value" : "invalid_request";
    case ERROR_UNSUPPORTED:
        return "unsupported_value";
    case ERROR_NOT_FOUND:
        return strcmp(failure->field, "model") == 0 ? "model_not_found" : "not_found";
    case ERROR_CONTEXT_FULL:
        return "context_length_exceeded";
    case ERROR_QUEUE_FULL:
        return "queue_full";
    case ERROR_MEMORY:
        return "overloaded";
    case ERROR_CANCELLED:
        return "cancelled";
    case ERROR_DEVICE:
        return "device_failed";
    default:
        return "internal_error";
    }
}

static const char *type_of(const Failure *failure) {
    unsigned status = failure_status(failure);
    if (status == HTTP_TOO_MANY_REQUESTS) {
        return "rate_limit_error";
    }
    return status >= HTTP_SERVER_ERROR ? "server_error" : "invalid_request_error";
}

void openai_write_error(JsonWriter *json, const Failure *failure) {
    json_begin_object(json, "error");
    json_write_text(json, "message", failure->error.message);
    json_write_text(json, "type", type_of(failure));
    if (*failure->field) {
        json_write_text(json, "param", failure->field);
    } else {
        json_write_null(json, "param");
    }
    json_write_text(json, "code", code_of(failure));
    json_end_object(json);
}

void openai_end_stream(Buffer *out, const Failure *failure) {
    if (failure) {
        JsonWriter json = sse_begin_object(out);
        openai_write_error(&json, failure);
        sse_end_object(&json);
    }
    sse_write_data(out, "[DONE]");
}

void openai_fail_stream(Call *call, Buffer *out) {
    openai_end_stream(out, &call->failure);
}
