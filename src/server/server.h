// The API server: one assistant behind the table of routes.
#pragma once

#include "chat/assistant.h"

// The server borrows all of it.
typedef struct {
    Assistant *assistant;
    const char *model_name;
    int socket; // Listening already.
    unsigned idle_seconds;
    Log log;
} ServerOptions;

typedef struct Server Server;

Server *server_start(const ServerOptions *options, Error *error);
// Shuts the assistant down, so that every reply under way ends with an error, and frees the server.
void server_stop(Server *server);
