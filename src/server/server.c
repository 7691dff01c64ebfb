#include "server/server.h"

#include <math.h>
#include <time.h>

#include "server/openai.h"
#include "server/routes.h"
#include "text/jinja.h"

#define KEEP_ALIVE_SECONDS 5.0
// Rendering a template is the deepest that a handler goes.
#define STACK_SIZE (JINJA_MAX_STACK + 192 * KIB)

struct Server {
    Service service;
    HttpServer *http;
};

static void handle(void *context, HttpExchange *exchange) {
    routes_answer(context, exchange);
}

Server *server_start(const ServerOptions *options, Error *error) {
    Budget *budget = assistant_budget(options->assistant);
    Server *server = budget_alloc(budget, sizeof *server, error);
    if (!server) {
        return NULL;
    }
    server->service = (Service){
        .assistant = options->assistant,
        .model_name = options->model_name,
        .started = time(NULL),
        .keep_alive_seconds = fmin(KEEP_ALIVE_SECONDS, options->idle_seconds / 4.0),
        .log = options->log,
    };
    HttpOptions http = {
        .budget = budget,
        .socket = options->socket,
        .stack_size = STACK_SIZE,
        .idle_seconds = options->idle_seconds,
        .handle = handle,
        .context = &server->service,
        .busy_response = openai_busy_response,
    };
    server->http = http_start(&http, error);
    if (!server->http) {
        budget_free(server);
        return NULL;
    }
    return server;
}

void server_stop(Server *server) {
    http_stop_accepting(server->http);
    assistant_shut_down(server->service.assistant);
    http_free(server->http);
    budget_free(server);
}
