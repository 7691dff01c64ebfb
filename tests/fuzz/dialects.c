// A body goes through the routes to a real assistant, as far as the prompt and its constraint. A
// fixed reply stands in for generation, and there is no socket. The answer must be JSON, or events
// of JSON, and no body may earn a 500.
#include <stdlib.h>

#include "cli/sse_reader.h"
#include "fuzz.h"
#include "server/generation.h"
#include "server/routes.h"
#include "support/samples.h"

static Service service;
static TinyCheckpoint tiny;

static void check_request(const Call *call, const ReplyRequest *request) {
    size_t vocabulary = assistant_model_info(call->lease.assistant)->vocabulary;
    for (size_t i = 0; i < request->prompt_length; i++) {
        REQUIRE(request->prompt[i] >= 0 && (size_t)request->prompt[i] < vocabulary);
    }
    for (size_t i = 0; i < request->media_count; i++) {
        REQUIRE(prompt_media_end(&request->media[i]) <= request->prompt_length);
    }
}

static void write_stream(const GenerationPlan *plan, ReplyEvent finish, Buffer *out) {
    const Slice texts[REPLY_FINISH] = {[REPLY_TEXT] = finish.text,
                                       [REPLY_REASONING] = finish.reasoning,
                                       [REPLY_CALL_ARGUMENTS] = finish.calls->arguments};
    ReplyEventKind last = finish.call_count > 0 ? REPLY_CALL_END : REPLY_TEXT;
    plan->translator->write_opening(plan->dialect, 1, out);
    for (ReplyEventKind kind = REPLY_TEXT; kind <= last; kind++) {
        ReplyEvent event = {kind, .text = texts[kind], .call = *finish.calls};
        plan->translator->write_event(plan->dialect, &event, out);
    }
    plan->translator->write_event(plan->dialect, &(ReplyEvent){.kind = REPLY_FINISH}, out);
    plan->translator->write_ending(plan->dialect, (ReplyUsage){0}, NULL, out);
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names.
__typeof__(generation_respond) __wrap_generation_respond;
__typeof__(http_header) __wrap_http_header;
__typeof__(http_add_header) __wrap_http_add_header;
__typeof__(http_client_left) __wrap_http_client_left;

bool __wrap_generation_respond(Call *call, const GenerationPlan *plan) {
    for (size_t i = 0; i < plan->request_count; i++) {
        check_request(call, &plan->requests[i]);
    }
    const ReplySyntax *syntax = plan->requests[0].syntax;
    ReplyCall tool_call = {.id = "1", .arguments = slice_of("{\"input\": \"a\\u00e9\"}")};
    ReplyEvent finish = {REPLY_FINISH, .text = slice_of("\"é\"\n"), .calls = &tool_call};
    if (syntax && syntax->tool_count > 0) {
        tool_call.name = syntax->tools[syntax->tool_count - 1].name;
        finish.reasoning = slice_of("Hm.");
        finish.call_count = 1;
    }
    if (plan->stream) {
        call->exchange->content_type = "text/event-stream";
        write_stream(plan, finish, &call->exchange->response);
    } else {
        plan->translator->write_whole(plan->dialect, &finish, 1, (ReplyUsage){0}, &call->json);
    }
    if (plan->free_dialect) {
        plan->free_dialect(plan->dialect);
    }
    return true;
}

const char *__wrap_http_header(const HttpExchange *exchange, const char *name) {
    (void)exchange;
    (void)name;
    return NULL;
}

void __wrap_http_add_header(HttpExchange *exchange, const char *name, const char *value) {
    (void)exchange;
    REQUIRE(!strpbrk(name, "\r\n") && !strpbrk(value, "\r\n"));
}

bool __wrap_http_client_left(const HttpExchange *exchange) {
    (void)exchange;
    return false;
}
// NOLINTEND(bugprone-reserved-identifier)

static void close_service(void) {
    pool_close(service.options.pool);
    tiny_checkpoint_remove(&tiny);
}

// It allows no media host, so no address in a body is ever fetched.
static void open_service(Error *error) {
    static Metrics metrics;
    metrics_init(&metrics);
    sample_create_checkpoint(&tiny, "samples/tower.json");
    PoolOptions options = {.budget = fuzz_lasting_budget(), .assistant.name = tiny.folder.text};
    options.assistant.model = (ModelOptions){
        .threads = 1, .device = "cpu", .towers[MEDIA_IMAGE] = TOWER_REQUIRED, .image_tokens = 4};
    service = (Service){.options.pool = pool_open(&options, error), .metrics = &metrics};
    REQUIRE(service.options.pool);
    atexit(close_service);
}

static void check_events(Trial *trial, Slice stream) {
    SseReader reader = {.input.budget = trial->arena->budget, .data.budget = trial->arena->budget};
    buffer_append(&reader.input, stream.bytes, stream.length);
    REQUIRE(slice_ends_with(stream, "\n\n"));
    for (Slice data; sse_reader_next(&reader, &data);) {
        REQUIRE(slice_is(data, "[DONE]") || json_is(fuzz_parse(trial, data), JSON_OBJECT));
    }
    sse_reader_free(&reader);
}

static void post(Trial *trial, const char *path) {
    if (!service.metrics) {
        open_service(trial->error);
    }
    Budget *budget = trial->arena->budget;
    Call call;
    HttpExchange exchange = {.method = "POST",
                             .path = path,
                             .body.budget = budget,
                             .arena.budget = budget,
                             .response.budget = budget,
                             .state = &call};
    buffer_append(&exchange.body, trial->input.bytes, trial->input.length);
    routes_answer(&service, &exchange);
    if (exchange.content_type) {
        check_events(trial, buffer_slice(&exchange.response));
    } else {
        const Json *answer = fuzz_parse(trial, buffer_slice(&exchange.response));
        const Json *message = json_get(json_get(answer, "error"), "message");
        REQUIRE(answer && json_is(message, JSON_STRING) == (exchange.status != HTTP_OK));
    }
    REQUIRE(exchange.status == HTTP_OK || exchange.status == HTTP_BAD_REQUEST ||
            call.failure.error.code == ERROR_MEMORY);
    buffer_free(&exchange.body);
    buffer_free(&exchange.response);
    arena_free(&exchange.arena);
}

// The first path mostly, and now and then its lesser neighbour.
static void post_to_either(Trial *trial, const char *path, const char *neighbour) {
    post(trial, random_below(&trial->random, 8) > 0 ? path : neighbour);
}

void fuzz_chat(Trial *trial) {
    post_to_either(trial, "/v1/chat/completions", "/apply-template");
}

void fuzz_completions(Trial *trial) {
    post_to_either(trial, "/v1/completions", trial->input.length % 2 ? "/tokenize" : "/detokenize");
}

void fuzz_messages(Trial *trial) {
    post_to_either(trial, "/v1/messages", "/v1/messages/count_tokens");
}

void fuzz_responses(Trial *trial) {
    post_to_either(trial, "/v1/responses", "/v1/responses/input_tokens");
}
