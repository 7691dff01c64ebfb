// What a route's handler is given.
#pragma once

#include "base/json_writer.h"
#include "chat/assistant.h"
#include "server/fields.h"
#include "server/http.h"

// What all requests share. It never changes while the server runs.
typedef struct {
    Assistant *assistant;
    const char *model_name;
    int64_t started;           // In Unix time.
    double keep_alive_seconds; // The longest that a stream stays silent.
    Log log;
} Service;

// It lives until its handler returns. What a stream needs for longer goes in `arena`.
typedef struct {
    const Service *service;
    HttpExchange *exchange;
    Arena *arena;          // The exchange's, which also holds the body's tree.
    const char *path_rest; // What follows a route that ends in a slash.
    Field body;            // An object, for a POST.
    JsonWriter json;       // Writes the response.
    Failure failure;       // A handler that returns false has filled it in.
} Call;
