#include "server/server.h"

#include <math.h>
#include <time.h>

#include "server/connections.h"
#include "server/openai.h"
#include "server/routes.h"
#include "text/jinja.h"

#define KEEP_ALIVE_SECONDS 5.0
// Rendering a template is the deepest that a handler goes.
#define STACK_SIZE (JINJA_MAX_STACK + 192 * KIB)

_Static_assert(MAX_CONNECTIONS > POOL_MAX_LEASES,
               "a full queue must leave connections for its 429 and for /health");

struct Server {
    Service service;
    Metrics metrics;
    HttpServer *http;
};

static void free_stopped(Server *server) {
    metrics_free(&server->metrics);
    budget_free(server);
}

Server *server_start(const ServerOptions *options, Error *error) {
    Budget *budget = pool_request_budget(options->pool);
    Server *server = budget_alloc(budget, sizeof *server, error);
    if (!server) {
        return NULL;
    }
    metrics_init(&server->metrics);
    server->service = (Service){
        .options = *options,
        .metrics = &server->metrics,
        .started = time(NULL),
        .keep_alive_seconds = fmin(KEEP_ALIVE_SECONDS, options->idle_seconds / 4.0),
    };
    HttpOptions http = {
        .budget = budget,
        .socket = options->socket,
        .stack_size = STACK_SIZE,
        .idle_seconds = options->idle_seconds,
        .state_size = sizeof(Call),
        .screen = routes_screen,
        .handle = routes_answer,
        .finish = routes_finish,
        .context = &server->service,
        .busy_response = openai_busy_response,
    };
    server->http = http_start(&http, error);
    if (!server->http) {
        free_stopped(server);
        return NULL;
    }
    return server;
}

void server_begin_draining(Server *server) {
    server->service.is_draining = true;
}

double server_quiet_seconds(Server *server) {
    return http_quiet_seconds(server->http);
}

void server_stop(Server *server) {
    http_stop_accepting(server->http);
    pool_shut_down(server->service.options.pool);
    http_free(server->http);
    free_stopped(server);
}
