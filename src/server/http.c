#include "server/http.h"

#include <poll.h>
#include <string.h>
#include <strings.h>

#include "base/system.h"
#include "server/connections.h"
#include "server/http_framing.h"

// Holds the headers, and the pieces of a body on their way in or out.
#define CONNECTION_MEMORY (64 * KIB)
// The rest is room for the answer. When the headers fill it too, the library sends its own 431.
#define MAX_HEADERS_SIZE (60 * KIB)
#define STREAM_BLOCK (16 * KIB)
// Past its own limit the library closes a socket without a word. These get a 503 first.
#define SPARE_CONNECTIONS 256
// A client that is still sending when its connection closes sees a broken pipe, not the refusal.
// So this much of a refused body is read and dropped first.
#define MAX_DRAINED (4 * HTTP_MAX_BODY)
#define OWN_HEADERS 3
#define JSON_TYPE "application/json"
#define GRACE_SECONDS 3.0
#define GRACE_POLL_MILLISECONDS 5

struct HttpServer {
    HttpOptions options;
    struct MHD_Daemon *daemon;
    Connections connections;
    atomic_size_t transfers;
    atomic_size_t posts; // Among the transfers.
    _Atomic double last_post_end;
};

typedef struct {
    const char *name;
    const char *value;
} Header;

typedef struct {
    HttpExchange exchange; // First, so that calls on it find the rest.
    struct MHD_Connection *connection;
    Header headers[HTTP_MAX_HEADERS + OWN_HEADERS]; // Of the response.
    size_t header_count;
    size_t received;
    size_t sent; // Of what the stream has put in the exchange's response.
    bool stream_ended;
    bool is_post;
    max_align_t state[];
} Transfer;

// Stands for the Transfer of a request that there is no room for.
static char turned_away;

static int socket_of(struct MHD_Connection *connection) {
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

// NULL if it was not admitted.
static Connection *admission_of(struct MHD_Connection *connection) {
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static void on_connection(void *context, struct MHD_Connection *connection, void **admitted,
                          enum MHD_ConnectionNotificationCode change) {
    HttpServer *server = context;
    if (change == MHD_CONNECTION_NOTIFY_STARTED) {
        *admitted = connections_admit(&server->connections, socket_of(connection));
    } else if (*admitted) {
        connections_remove(&server->connections, *admitted);
    }
}

static ssize_t read_stream(void *context, uint64_t position, char *out, size_t room) {
    (void)position;
    Transfer *transfer = context;
    HttpStream *stream = &transfer->exchange.stream;
    Buffer *pending = &transfer->exchange.response;
    while (transfer->sent == pending->length) {
        if (transfer->stream_ended) {
            return MHD_CONTENT_READER_END_OF_STREAM;
        }
        buffer_truncate(pending, 0);
        transfer->sent = 0;
        transfer->stream_ended = !stream->read(stream->state, pending);
        if (pending->failed) {
            return MHD_CONTENT_READER_END_WITH_ERROR;
        }
    }
    size_t size = size_min(room, pending->length - transfer->sent);
    memcpy(out, pending->bytes + transfer->sent, size);
    transfer->sent += size;
    return (ssize_t)size;
}

static enum MHD_Result queue(struct MHD_Connection *connection, unsigned status,
                             struct MHD_Response *response, const Header *headers, size_t count) {
    if (!response) {
        return MHD_NO;
    }
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        ok = MHD_add_response_header(response, headers[i].name, headers[i].value);
    }
    ok = ok && MHD_queue_response(connection, status, response);
    MHD_destroy_response(response);
    return ok ? MHD_YES : MHD_NO;
}

static struct MHD_Response *response_of(Slice body) {
    return MHD_create_response_from_buffer(body.length, (void *)body.bytes, MHD_RESPMEM_PERSISTENT);
}

static enum MHD_Result queue_busy(const HttpServer *server, struct MHD_Connection *connection) {
    static const Header headers[] = {
        {"Content-Type", JSON_TYPE}, {"Retry-After", HTTP_RETRY_SECONDS}, {"Connection", "close"}};
    return queue(connection, HTTP_UNAVAILABLE, response_of(slice_of(server->options.busy_response)),
                 headers, COUNT_OF(headers));
}

static struct MHD_Response *prepare_stream(Transfer *transfer) {
    HttpExchange *exchange = &transfer->exchange;
    http_add_header(exchange, "Content-Type", "text/event-stream");
    http_add_header(exchange, "Cache-Control", "no-cache");
    http_add_header(exchange, "X-Accel-Buffering", "no"); // Keeps nginx from holding events back.
    return MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, STREAM_BLOCK, read_stream, transfer,
                                             NULL);
}

static struct MHD_Response *prepare_whole(HttpExchange *exchange) {
    if (exchange->status != HTTP_NO_CONTENT) {
        http_add_header(exchange, "Content-Type",
                        exchange->content_type ? exchange->content_type : JSON_TYPE);
    }
    if (exchange->refusal) {
        http_add_header(exchange, "Connection", "close");
    }
    return response_of(buffer_slice(&exchange->response));
}

static enum MHD_Result respond(const HttpServer *server, Transfer *transfer) {
    HttpExchange *exchange = &transfer->exchange;
    connection_begin_answer(admission_of(transfer->connection));
    server->options.handle(server->options.context, exchange);
    if (exchange->response.failed) {
        return queue_busy(server, transfer->connection);
    }
    struct MHD_Response *response =
        exchange->stream.read ? prepare_stream(transfer) : prepare_whole(exchange);
    return queue(transfer->connection, exchange->status, response, transfer->headers,
                 transfer->header_count);
}

static void refuse_size(HttpExchange *exchange) {
    exchange->refusal = HTTP_CONTENT_TOO_LARGE;
    error_format(&exchange->refusal_reason, ERROR_INVALID,
                 "the body is larger than the limit of %zu MiB", HTTP_MAX_BODY / MIB);
}

// As the library holds them, with a copy of the cookies.
static size_t headers_size(struct MHD_Connection *connection) {
    const union MHD_ConnectionInfo *info =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_REQUEST_HEADER_SIZE);
    const char *cookies = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "Cookie");
    return (info ? info->header_size : 0) + (cookies ? strlen(cookies) : 0);
}

static void refuse_headers(HttpExchange *exchange) {
    exchange->refusal = HTTP_HEADERS_TOO_LARGE;
    error_format(&exchange->refusal_reason, ERROR_INVALID,
                 "the headers are larger than the limit of %zu KiB", MAX_HEADERS_SIZE / KIB);
}

// False if the answer should not wait for the body.
static bool accept_headers(const HttpServer *server, Transfer *transfer) {
    HttpExchange *exchange = &transfer->exchange;
    size_t length;
    if (!http_framing_check(transfer->connection, exchange->path, &length,
                            &exchange->refusal_reason)) {
        exchange->refusal = HTTP_BAD_REQUEST;
        return false;
    }
    server->options.screen(server->options.context, exchange);
    if (!exchange->refusal && headers_size(transfer->connection) > MAX_HEADERS_SIZE) {
        refuse_headers(exchange);
    }
    if (!exchange->refusal && length > HTTP_MAX_BODY) {
        refuse_size(exchange);
    }
    const char *expect = http_header(exchange, "Expect");
    bool asks_first = expect && strcasecmp(expect, "100-continue") == 0;
    return !exchange->refusal || (!asks_first && length <= MAX_DRAINED);
}

// False once too much has been drained. The library cannot answer in the middle of an upload.
static bool receive(Transfer *transfer, const char *bytes, size_t size) {
    HttpExchange *exchange = &transfer->exchange;
    transfer->received = size_add(transfer->received, size);
    if (!exchange->refusal && transfer->received > HTTP_MAX_BODY) {
        refuse_size(exchange);
    }
    if (!exchange->refusal) {
        buffer_append(&exchange->body, bytes, size);
        if (!buffer_check(&exchange->body, &exchange->refusal_reason)) {
            exchange->refusal = HTTP_UNAVAILABLE;
        }
    }
    if (exchange->refusal) {
        buffer_free(&exchange->body);
    }
    return transfer->received <= MAX_DRAINED;
}

static Transfer *transfer_create(HttpServer *server, struct MHD_Connection *connection,
                                 const char *method, const char *path) {
    Budget *budget = server->options.budget;
    Error ignored;
    size_t size = sizeof(Transfer) + server->options.state_size;
    Transfer *transfer = admission_of(connection) ? budget_alloc(budget, size, &ignored) : NULL;
    if (!transfer) {
        return NULL;
    }
    transfer->exchange = (HttpExchange){
        .method = method,
        .path = path,
        .body = {.budget = budget},
        .arena = {.budget = budget},
        .state = transfer->state,
        .response = {.budget = budget},
    };
    transfer->connection = connection;
    transfer->is_post = strcmp(method, "POST") == 0;
    server->posts += transfer->is_post;
    server->transfers++;
    return transfer;
}

// Called for the headers, then for each piece of the body, then once more with none.
static enum MHD_Result on_request(void *context, struct MHD_Connection *connection,
                                  const char *path, const char *method, const char *version,
                                  const char *upload, size_t *upload_size, void **state) {
    (void)version;
    HttpServer *server = context;
    if (!*state) {
        Transfer *transfer = transfer_create(server, connection, method, path);
        *state = transfer ? (void *)transfer : &turned_away;
        bool waits = !transfer || accept_headers(server, transfer);
        return waits ? MHD_YES : respond(server, transfer);
    }
    size_t size = *upload_size;
    *upload_size = 0;
    if (*state == &turned_away) {
        return size > 0 ? MHD_YES : queue_busy(server, connection);
    }
    if (size > 0) {
        return receive(*state, upload, size) ? MHD_YES : MHD_NO;
    }
    return respond(server, *state);
}

static void on_completed(void *context, struct MHD_Connection *connection, void **state,
                         enum MHD_RequestTerminationCode how) {
    (void)how;
    HttpServer *server = context;
    if (*state && *state != &turned_away) {
        HttpExchange *exchange = &((Transfer *)*state)->exchange;
        if (exchange->stream.close) {
            exchange->stream.close(exchange->stream.state);
        }
        server->options.finish(server->options.context, exchange);
        buffer_free(&exchange->body);
        buffer_free(&exchange->response);
        arena_free(&exchange->arena);
        if (((Transfer *)*state)->is_post) {
            server->last_post_end = system_seconds();
            server->posts--;
        }
        budget_free(*state);
        connection_end_answer(admission_of(connection));
        server->transfers--;
    }
    *state = NULL;
}

HttpServer *http_start(const HttpOptions *options, Error *error) {
    HttpServer *server = budget_alloc(options->budget, sizeof *server, error);
    if (!server) {
        return NULL;
    }
    server->options = *options;
    connections_init(&server->connections, options->budget,
                     options->stack_size + CONNECTION_MEMORY);
    // clang-format off
    server->daemon = MHD_start_daemon(
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC,
        0, NULL, NULL, on_request, server,
        MHD_OPTION_LISTEN_SOCKET, options->socket,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, server,
        MHD_OPTION_NOTIFY_COMPLETED, on_completed, server,
        MHD_OPTION_UNESCAPE_CALLBACK, http_framing_unescape, NULL,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)(MAX_CONNECTIONS + SPARE_CONNECTIONS),
        MHD_OPTION_CONNECTION_TIMEOUT, options->idle_seconds,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_MEMORY,
        MHD_OPTION_THREAD_STACK_SIZE, options->stack_size,
        MHD_OPTION_END);
    // clang-format on
    if (!server->daemon) {
        error_format_errno(error, "cannot start the HTTP server");
        connections_free(&server->connections);
        budget_free(server);
        return NULL;
    }
    return server;
}

double http_quiet_seconds(HttpServer *server) {
    return server->posts > 0 ? 0 : system_seconds() - server->last_post_end;
}

void http_stop_accepting(HttpServer *server) {
    MHD_quiesce_daemon(server->daemon);
    shutdown(server->options.socket, SHUT_RDWR);
}

void http_free(HttpServer *server) {
    // Stopping the daemon cuts off what is still being sent.
    double deadline = system_seconds() + GRACE_SECONDS;
    while (server->transfers > 0 && system_seconds() < deadline) {
        poll(NULL, 0, GRACE_POLL_MILLISECONDS);
    }
    MHD_stop_daemon(server->daemon);
    connections_free(&server->connections);
    budget_free(server);
}

const char *http_header(const HttpExchange *exchange, const char *name) {
    const Transfer *transfer = (const Transfer *)exchange;
    return MHD_lookup_connection_value(transfer->connection, MHD_HEADER_KIND, name);
}

void http_add_header(HttpExchange *exchange, const char *name, const char *value) {
    Transfer *transfer = (Transfer *)exchange;
    if (transfer->header_count < COUNT_OF(transfer->headers)) {
        transfer->headers[transfer->header_count++] = (Header){name, value};
    }
}

// Peeking for the end of input would miss it behind bytes that are still unread.
bool http_client_left(const HttpExchange *exchange) {
    int socket = socket_of(((const Transfer *)exchange)->connection);
    struct pollfd watch = {.fd = socket, .events = POLLRDHUP};
    return poll(&watch, 1, 0) > 0;
}
