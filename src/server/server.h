// The API server: a pool of models behind the table of routes.
#pragma once

#include "server/access.h"
#include "server/model_pool.h"

// The server borrows what these point to.
typedef struct {
    ModelPool *pool;
    int socket; // Listening already.
    unsigned idle_seconds;
    AccessPolicy access;
    AllowList media_hosts;    // Images and clips may be fetched from these.
    double fetch_seconds;     // For all of one request's.
    size_t max_prompt_tokens; // 0 leaves only the context as a limit.
    bool thinks;              // Where a request is silent, in place of the template's choice.
    size_t thinking_budget;   // Likewise. 0 is none.
    bool logs_prompts;
    bool logs_replies;
    Log log;
    Log swiftlm_log; // For the lines that scripts match.
} ServerOptions;

typedef struct Server Server;

Server *server_start(const ServerOptions *options, Error *error);
// Makes /health fail, so that a balancer sends no more. Requests are still answered.
void server_begin_draining(Server *server);
// How long it is since a POST was last under way.
double server_quiet_seconds(Server *server);
// Shuts the pool down, so that every reply under way ends with an error, and frees the server.
void server_stop(Server *server);
