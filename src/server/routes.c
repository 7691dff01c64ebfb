#include "server/routes.h"

#include <stdio.h>

#include "server/llama_server.h"
#include "server/openai.h"

// Room for a batch of the longest prompts as token ids. Tiny values cost far more as a tree than
// as text, so the limit on the body alone is not enough.
#define MAX_BODY_VALUES ((size_t)4 << 20)

typedef struct {
    const char *method;
    const char *path; // If it ends in a slash, anything may follow.
    bool (*handle)(Call *call);
} Route;

static bool report_health(Call *call) {
    json_begin_object(&call->json, NULL);
    json_write_text(&call->json, "status", "ok");
    json_write_text(&call->json, "model", call->service->model_name);
    ExpertStats experts;
    if (assistant_expert_stats(call->service->assistant, &experts)) {
        json_begin_object(&call->json, "experts");
        json_write_int(&call->json, "hits", (int64_t)experts.hits);
        json_write_int(&call->json, "misses", (int64_t)experts.misses);
        json_write_int(&call->json, "bytes_read", (int64_t)experts.bytes_read);
        json_end_object(&call->json);
    }
    json_end_object(&call->json);
    return true;
}

static const Route routes[] = {
    {"POST", "/v1/chat/completions", openai_chat},
    {"POST", "/v1/completions", openai_complete},
    {"GET", "/v1/models", openai_list_models},
    {"GET", "/v1/models/", openai_get_model},
    {"GET", "/health", report_health},
    {"POST", "/tokenize", llama_server_tokenize},
    {"POST", "/detokenize", llama_server_detokenize},
    {"POST", "/apply-template", llama_server_apply_template},
};

static const Route *find_route(Slice path) {
    for (size_t i = 0; i < COUNT_OF(routes); i++) {
        bool is_prefix = slice_ends_with(slice_of(routes[i].path), "/");
        if (is_prefix ? slice_starts_with(path, routes[i].path) : slice_is(path, routes[i].path)) {
            return &routes[i];
        }
    }
    return NULL;
}

// The commonest wrong path comes from a client's base URL that lacks its /v1.
static bool refuse_path(const char *path, Error *error) {
    char versioned[64];
    snprintf(versioned, sizeof versioned, "/v1%s", path);
    return error_set(error, ERROR_NOT_FOUND, "there is no route %.200s%s", path,
                     find_route(slice_of(versioned)) ? "; the base URL must end in /v1" : "");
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

static bool dispatch(Call *call) {
    HttpExchange *exchange = call->exchange;
    Failure *failure = &call->failure;
    if (exchange->refusal) {
        *failure = (Failure){.error = exchange->refusal_reason, .status = exchange->refusal};
        return false;
    }
    const Route *route = find_route(slice_of(exchange->path));
    if (!route) {
        return refuse_path(exchange->path, &failure->error);
    }
    bool is_get = strcmp(route->method, "GET") == 0;
    bool is_head = is_get && strcmp(exchange->method, "HEAD") == 0;
    if (strcmp(exchange->method, route->method) != 0 && !is_head) {
        failure->status = HTTP_METHOD_NOT_ALLOWED;
        exchange->allow = is_get ? "GET, HEAD" : route->method;
        return error_set(&failure->error, ERROR_INVALID, "%s takes %s, not %.20s", route->path,
                         route->method, exchange->method);
    }
    call->path_rest = exchange->path + strlen(route->path);
    return (is_get || parse_body(call)) && route->handle(call);
}

void routes_answer(const Service *service, HttpExchange *exchange) {
    Call call = {
        .service = service,
        .exchange = exchange,
        .arena = &exchange->arena,
        .body = {.failure = &call.failure},
        .json = {.out = &exchange->response},
    };
    exchange->status = HTTP_OK;
    if (dispatch(&call)) {
        return;
    }
    exchange->status = failure_status(&call.failure);
    log_printf(&service->log, LOG_INFO, "request failed with %u: %s", exchange->status,
               call.failure.error.message);
    // Memory may be what failed, and the answer needs a little.
    arena_free(&exchange->arena);
    buffer_free(&exchange->response);
    JsonWriter json = {.out = &exchange->response};
    json_begin_object(&json, NULL);
    openai_write_error(&json, &call.failure);
    json_end_object(&json);
}
