// What a route's handler is given.
#pragma once

#include "base/json_writer.h"
#include "server/fields.h"
#include "server/http.h"
#include "server/service.h"
#include "server/stream_position.h"

typedef struct Route Route;

// It lives as long as its exchange.
typedef struct {
    const Service *service;
    const Route *route;
    HttpExchange *exchange;
    Arena *arena;          // The exchange's, which also holds the body's tree.
    const char *path_rest; // What follows a route that ends in a slash.
    uint64_t id[2];        // Random.
    int64_t created;       // In Unix time.
    // A POST has these. The body is an object, and the lease is granted.
    Field body;
    Lease lease;
    JsonWriter json;         // Writes the response.
    StreamPosition position; // For the dialects that number their events or blocks.
    Failure failure;         // A handler that returns false has filled it in.
} Call;

// False, with the failure filled in, if nobody is left to answer.
static inline bool call_check_client(Call *call) {
    if (!http_client_left(call->exchange)) {
        return true;
    }
    call->failure.status = HTTP_CLIENT_LEFT;
    return error_set(&call->failure.error, ERROR_CANCELLED, "the client left");
}
