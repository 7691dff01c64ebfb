#include "server/routes.h"

#include <math.h>
#include <stdio.h>
#include <time.h>

#include "base/system.h"
#include "server/anthropic.h"
#include "server/health.h"
#include "server/llama_server.h"
#include "server/model_choice.h"
#include "server/openai.h"
#include "server/page.h"
#include "server/prometheus.h"
#include "server/responses.h"

// Room for a batch of the longest prompts as token ids. Tiny values cost far more as a tree than
// as text, so the limit on the body alone is not enough.
#define MAX_BODY_VALUES ((size_t)4 << 20)

// What a stream says before its handler has begun a reply.
typedef struct {
    void (*keep_alive)(Call *call, Buffer *out);
    void (*fail)(Call *call, Buffer *out);
    bool carries_overflow; // Its clients compact a conversation only if an event tells them to.
} StreamStyle;

static const StreamStyle chat_stream = {openai_keep_chat_alive, openai_fail_stream, false};
static const StreamStyle text_stream = {openai_keep_completion_alive, openai_fail_stream, false};
static const StreamStyle response_stream = {responses_keep_alive, responses_fail_stream, true};
static const StreamStyle message_stream = {anthropic_keep_alive, anthropic_fail_stream, false};

// Every POST is for a model.
struct Route {
    const char *method;
    const char *path; // If it ends in a slash, and is not the root, anything may follow.
    bool (*handle)(Call *call);
    const StreamStyle *stream; // If it can stream.
    bool is_public;            // It needs no key.
};

static const Route routes[] = {
    {"POST", "/v1/chat/completions", openai_chat, .stream = &chat_stream},
    {"POST", "/v1/completions", openai_complete, .stream = &text_stream},
    {"POST", "/v1/responses", responses_create, .stream = &response_stream},
    {"POST", "/v1/responses/input_tokens", .handle = responses_count_tokens},
    {"POST", "/v1/messages", anthropic_messages, .stream = &message_stream},
    {"POST", "/v1/messages/count_tokens", .handle = anthropic_count_tokens},
    {"GET", "/v1/models", .handle = openai_list_models},
    {"GET", "/v1/models/", .handle = openai_get_model},
    {"GET", "/", page_answer_root, .is_public = true},
    {"GET", "/page/", page_send_file, .is_public = true},
    {"GET", "/health", health_report, .is_public = true},
    {"GET", "/metrics", prometheus_report, .is_public = true},
    {"POST", "/tokenize", .handle = llama_server_tokenize},
    {"POST", "/detokenize", .handle = llama_server_detokenize},
    {"POST", "/apply-template", .handle = llama_server_apply_template},
};

static const Route *find_route(Slice path) {
    for (size_t i = 0; i < COUNT_OF(routes); i++) {
        bool is_prefix = slice_ends_with(slice_of(routes[i].path + 1), "/");
        if (is_prefix ? slice_starts_with(path, routes[i].path) : slice_is(path, routes[i].path)) {
            return &routes[i];
        }
    }
    return NULL;
}

// The commonest wrong paths come from base URLs: OpenAI's clients want a /v1, and Anthropic's none.
static bool refuse_path(const char *path, Error *error) {
    char versioned[64];
    snprintf(versioned, sizeof versioned, "/v1%s", path);
    const char *hint = "";
    if (find_route(slice_of(versioned))) {
        hint = "; the base URL must end in /v1";
    } else if (slice_starts_with(slice_of(path), "/v1/v1/")) {
        hint = "; the base URL must not end in /v1";
    }
    return error_set(error, ERROR_NOT_FOUND, "there is no route %.200s%s", path, hint);
}

// Whatever its Content-Type says: curl calls a body a form unless it is told otherwise.
static bool parse_body(Call *call) {
    Buffer *text = &call->exchange->body;
    JsonOptions options = {.max_values = MAX_BODY_VALUES};
    call->body.value = json_parse(call->arena, buffer_slice(text), options, &call->failure.error);
    buffer_free(text);
    if (!call->body.value) {
        return error_prefix(&call->failure.error, "cannot read the body as JSON");
    }
    return field_expect(&call->body, JSON_OBJECT);
}

static void log_failure(const Call *call) {
    const Failure *failure = &call->failure;
    const ServerOptions *options = &call->service->options;
    unsigned status = failure_status(failure);
    // What is said of a field, by us or by a template, may quote the conversation.
    bool may_quote =
        status == HTTP_BAD_REQUEST && *failure->field && failure->error.code != ERROR_CONTEXT_FULL;
    if (may_quote && !options->logs_prompts) {
        log_printf(&options->log, LOG_INFO, "request failed with %u: %s was refused", status,
                   failure->field);
    } else {
        log_printf(&options->log, LOG_INFO, "request failed with %u: %s", status,
                   failure->error.message);
    }
    metrics_count_refusal(call->service->metrics);
}

// The model comes while a stream's client is kept from timing out. What fails then is an event.
static bool read_while_loading(void *state, Buffer *out) {
    Call *call = state;
    LeaseState lease = model_choice_wait(call, call->service->keep_alive_seconds);
    if (lease == LEASE_WAITING) {
        call->route->stream->keep_alive(call, out);
        return true;
    }
    if (lease == LEASE_GRANTED && call->route->handle(call)) {
        return true;
    }
    log_failure(call);
    call->route->stream->fail(call, out);
    return false;
}

// Makes a whole stream of the failure, if that is where the dialect wants it.
static bool stream_failure(Call *call) {
    if (!call->route->stream->carries_overflow || call->failure.error.code != ERROR_CONTEXT_FULL) {
        return false;
    }
    log_failure(call);
    call->exchange->content_type = "text/event-stream";
    call->route->stream->fail(call, &call->exchange->response);
    return true;
}

static bool handle_post(Call *call) {
    if (!parse_body(call) || !model_choice_request(call)) {
        return false;
    }
    bool streams = call->route->stream && json_is_true(json_get(call->body.value, "stream"));
    LeaseState lease =
        model_choice_wait(call, streams ? call->service->keep_alive_seconds : INFINITY);
    if (lease == LEASE_WAITING) {
        call->route->stream->keep_alive(call, &call->exchange->response);
        call->exchange->stream = (HttpStream){.read = read_while_loading, .state = call};
        return true;
    }
    return lease == LEASE_GRANTED &&
           (call->route->handle(call) || (streams && stream_failure(call)));
}

static bool dispatch(Call *call) {
    HttpExchange *exchange = call->exchange;
    Failure *failure = &call->failure;
    const Route *route = call->route;
    if (exchange->refusal) {
        *failure = (Failure){.error = exchange->refusal_reason, .status = exchange->refusal};
        return false;
    }
    if (access_is_preflight(&call->service->options.access, exchange)) {
        exchange->status = HTTP_NO_CONTENT;
        return true;
    }
    if (!route) {
        return refuse_path(exchange->path, &failure->error);
    }
    bool is_get = strcmp(route->method, "GET") == 0;
    bool is_head = is_get && strcmp(exchange->method, "HEAD") == 0;
    if (strcmp(exchange->method, route->method) != 0 && !is_head) {
        failure->status = HTTP_METHOD_NOT_ALLOWED;
        http_add_header(exchange, "Allow", is_get ? "GET, HEAD" : route->method);
        return error_set(&failure->error, ERROR_INVALID, "%s takes %s, not %.20s", route->path,
                         route->method, exchange->method);
    }
    call->path_rest = exchange->path + strlen(route->path);
    return is_get ? route->handle(call) : handle_post(call);
}

// Its clients also ask for routes that the dialects share, or that do not exist.
static bool speaks_anthropic(const HttpExchange *exchange) {
    return slice_starts_with(slice_of(exchange->path), "/v1/messages") ||
           http_header(exchange, "anthropic-version");
}

static void respond_with_failure(Call *call) {
    HttpExchange *exchange = call->exchange;
    exchange->status = failure_status(&call->failure);
    exchange->content_type = NULL;
    if (exchange->status == HTTP_TOO_MANY_REQUESTS ||
        (exchange->status == HTTP_UNAVAILABLE && call->failure.error.code == ERROR_MEMORY)) {
        http_add_header(exchange, "Retry-After", HTTP_RETRY_SECONDS);
    }
    log_failure(call);
    bool is_anthropic = speaks_anthropic(exchange);
    // Memory may be what failed, and the answer needs a little. A refusal has taken none but for
    // its headers.
    if (!exchange->refusal) {
        arena_free(&exchange->arena);
    }
    buffer_free(&exchange->response);
    JsonWriter json = {.out = &exchange->response};
    json_begin_object(&json, NULL);
    (is_anthropic ? anthropic_write_error : openai_write_error)(&json, &call->failure);
    json_end_object(&json);
}

void routes_screen(void *service, HttpExchange *exchange) {
    const Route *route = find_route(slice_of(exchange->path));
    access_screen(&((const Service *)service)->options.access, exchange,
                  !route || !route->is_public);
}

void routes_answer(void *service, HttpExchange *exchange) {
    Call *call = exchange->state;
    *call = (Call){
        .service = service,
        .route = find_route(slice_of(exchange->path)),
        .exchange = exchange,
        .arena = &exchange->arena,
        .id = {system_entropy(), system_entropy()},
        .created = time(NULL),
        .body = {.failure = &call->failure},
        .json = {.out = &exchange->response},
    };
    exchange->status = HTTP_OK;
    if (!dispatch(call)) {
        respond_with_failure(call);
    }
    // A client that is slow to read a whole response does not keep its model loaded.
    if (!exchange->stream.read) {
        routes_finish(service, exchange);
    }
}

void routes_finish(void *service, HttpExchange *exchange) {
    Call *call = exchange->state;
    budget_set_thread_patience(0);
    pool_release(((const Service *)service)->options.pool, &call->lease);
}
