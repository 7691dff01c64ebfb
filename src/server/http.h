// HTTP transport on libmicrohttpd. Each connection has a thread, so a handler may block.
// It knows no route and no JSON.
#pragma once

#include "base/arena.h"
#include "base/buffer.h"
#include "base/checked.h"

#define HTTP_MAX_BODY (100 * MIB)
#define HTTP_MAX_HEADERS 12 // That a handler adds to a response.

enum {
    HTTP_OK = 200,
    HTTP_NO_CONTENT = 204,
    HTTP_BAD_REQUEST = 400,
    HTTP_UNAUTHORIZED = 401,
    HTTP_FORBIDDEN = 403,
    HTTP_NOT_FOUND = 404,
    HTTP_METHOD_NOT_ALLOWED = 405,
    HTTP_CONTENT_TOO_LARGE = 413,
    HTTP_TOO_MANY_REQUESTS = 429,
    HTTP_HEADERS_TOO_LARGE = 431,
    HTTP_CLIENT_LEFT = 499, // For the log, as in nginx.
    HTTP_SERVER_ERROR = 500,
    HTTP_UNAVAILABLE = 503,
};

#define HTTP_RETRY_SECONDS "1"

// A body of server-sent events, written while it is being sent.
typedef struct {
    // Waits until it has appended something. False if that was the last of it. It may put another
    // stream in its exchange, to go on in its place.
    bool (*read)(void *state, Buffer *out);
    // Called once, however the exchange ends. May be NULL.
    void (*close)(void *state);
    void *state;
} HttpStream;

// One request and its response.
typedef struct {
    const char *method;
    const char *path; // Decoded, without the query.
    Buffer body;      // The handler may free it early.
    // If the request is refused unread: the status, and why. The handler puts it into words.
    unsigned refusal;
    Error refusal_reason;
    Arena arena; // Lives until the response has been sent.
    void *state; // The handler's own, zeroed at first. It lives as long.

    // The handler sets these.
    unsigned status;
    const char *content_type; // NULL for JSON.
    Buffer response;          // The body, or the first bytes of the stream.
    HttpStream stream;
} HttpExchange;

typedef struct {
    Budget *budget;    // Pays for stacks, headers and bodies.
    int socket;        // Listening already. It stays the caller's.
    size_t stack_size; // Of a connection's thread.
    // A connection on which nothing moves for this long is closed. Time in a handler is free, but
    // a stream must write more often.
    unsigned idle_seconds;
    size_t state_size; // Of an exchange's state.
    // Sees the headers before any of the body is kept, and may set a refusal.
    void (*screen)(void *context, HttpExchange *exchange);
    void (*handle)(void *context, HttpExchange *exchange);
    // Called once, last, however the exchange ends.
    void (*finish)(void *context, HttpExchange *exchange);
    void *context;
    // The body of a 503, for when there is no room to run the handler or to hold its answer.
    const char *busy_response;
} HttpOptions;

typedef struct HttpServer HttpServer;

HttpServer *http_start(const HttpOptions *options, Error *error);
// Since the last POST was answered, or 0 while one is under way.
double http_quiet_seconds(HttpServer *server);
// Refuses new connections. The next step is to make the handlers and streams end.
void http_stop_accepting(HttpServer *server);
// Gives the responses under way a few seconds to reach their clients, then closes everything.
void http_free(HttpServer *server);

// NULL if the request has none of that name. It lives as long as the exchange.
const char *http_header(const HttpExchange *exchange, const char *name);
// To the response. The texts must live until the handler returns.
void http_add_header(HttpExchange *exchange, const char *name, const char *value);
bool http_client_left(const HttpExchange *exchange);
