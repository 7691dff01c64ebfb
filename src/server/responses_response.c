#include "server/responses_response.h"

#include <inttypes.h>
#include <stdio.h>

#include "server/generation.h"
#include "server/openai.h"
#include "server/responses.h"
#include "server/responses_items.h"
#include "server/sse.h"

typedef struct {
    OutputItems output;
    bool is_cut_short;
} Response;

// What sets one statement of a response apart from the others of its stream.
typedef struct {
    const char *status;
    const OutputItems *output; // Each of these may be NULL.
    const ReplyUsage *usage;
    const Failure *failure;
    bool is_cut_short;
    bool is_brief; // It leaves out the instructions and tools, which may be large.
} Snapshot;

// A response repeats its request's settings.
static void write_echo(JsonWriter *json, const Json *body, bool is_brief) {
    static const Json null = {.type = JSON_NULL};
    static const Json yes = {.type = JSON_BOOL, .boolean = true};
    static const Json none = {.type = JSON_ARRAY};
    static const Json automatic = {.type = JSON_STRING, .text = {"auto", sizeof "auto" - 1}};
    static const struct {
        const char *key;
        const Json *fallback;
    } members[] = {
        {"instructions", &null},       {"tools", &none},     {"tool_choice", &automatic},
        {"parallel_tool_calls", &yes}, {"reasoning", &null}, {"text", &null},
        {"temperature", &null},        {"top_p", &null},     {"max_output_tokens", &null},
        {"metadata", &null},
    };
    for (size_t i = 0; i < COUNT_OF(members); i++) {
        const Json *given = is_brief ? NULL : json_get(body, members[i].key);
        json_write_tree(json, members[i].key, json_is_set(given) ? given : members[i].fallback);
    }
    json_write_bool(json, "store", false);
}

static void write_usage(JsonWriter *json, const ReplyUsage *usage) {
    json_begin_object(json, "usage");
    json_write_int(json, "input_tokens", (int64_t)usage->prompt_tokens);
    json_begin_object(json, "input_tokens_details");
    json_write_int(json, "cached_tokens", (int64_t)usage->cached_tokens);
    json_write_int(json, "cache_write_tokens", 0);
    json_end_object(json);
    json_write_int(json, "output_tokens", (int64_t)usage->completion_tokens);
    json_begin_object(json, "output_tokens_details");
    json_write_int(json, "reasoning_tokens", (int64_t)usage->reasoning_tokens);
    json_end_object(json);
    json_write_int(json, "total_tokens",
                   (int64_t)(usage->prompt_tokens + usage->completion_tokens));
    json_end_object(json);
}

static void write_outcome(JsonWriter *json, const Snapshot *snapshot) {
    json_write_text(json, "status", snapshot->status);
    if (snapshot->failure) {
        openai_write_error(json, snapshot->failure);
    } else {
        json_write_null(json, "error");
    }
    if (snapshot->is_cut_short) {
        json_begin_object(json, "incomplete_details");
        json_write_text(json, "reason", "max_output_tokens");
        json_end_object(json);
    } else {
        json_write_null(json, "incomplete_details");
    }
}

static void write_response(JsonWriter *json, const char *key, const Call *call,
                           const Snapshot *snapshot) {
    char id[40];
    snprintf(id, sizeof id, "resp_%016" PRIx64 "%016" PRIx64, call->id[0], call->id[1]);
    json_begin_object(json, key);
    json_write_text(json, "id", id);
    json_write_text(json, "object", "response");
    json_write_int(json, "created_at", call->created);
    json_write_text(json, "model", call->lease.name);
    write_outcome(json, snapshot);
    output_items_write(snapshot->output ? snapshot->output : &(OutputItems){0}, json);
    if (snapshot->usage) {
        write_usage(json, snapshot->usage);
    } else {
        json_write_null(json, "usage");
    }
    write_echo(json, call->body.value, snapshot->is_brief);
    json_end_object(json);
}

static Snapshot final_snapshot(const Response *response, const ReplyUsage *usage) {
    return (Snapshot){.status = response->is_cut_short ? "incomplete" : "completed",
                      .output = &response->output,
                      .usage = usage,
                      .is_cut_short = response->is_cut_short};
}

static bool add_whole(OutputItems *output, const ReplyEvent *choice) {
    ReplyEvent reasoning = {.kind = REPLY_REASONING, .text = choice->reasoning};
    ReplyEvent text = {.kind = REPLY_TEXT, .text = choice->text};
    bool ok = output_items_add(output, &reasoning, NULL) && output_items_add(output, &text, NULL);
    for (size_t i = 0; ok && i < choice->call_count; i++) {
        ReplyEvent start = {.kind = REPLY_CALL_START, .call = choice->calls[i]};
        ReplyEvent arguments = {.kind = REPLY_CALL_ARGUMENTS, .text = start.call.arguments};
        ok = output_items_add(output, &start, NULL) && output_items_add(output, &arguments, NULL);
    }
    return ok && output_items_add(output, choice, NULL);
}

static void write_whole(void *dialect, const ReplyEvent *choice, size_t count, ReplyUsage usage,
                        JsonWriter *json) {
    (void)count;
    Response *response = dialect;
    json->out->failed |= !add_whole(&response->output, choice);
    response->is_cut_short = choice->finish == FINISH_LENGTH;
    Snapshot snapshot = final_snapshot(response, &usage);
    write_response(json, NULL, response->output.call, &snapshot);
}

static void send_response(Call *call, const char *type, Snapshot snapshot, Buffer *out) {
    JsonWriter json = responses_begin_event(call, type, out);
    write_response(&json, "response", call, &snapshot);
    sse_end_object(&json);
}

static void ensure_created(Call *call, Buffer *out) {
    if (call->position.events == 0) {
        send_response(call, "response.created", (Snapshot){.status = "in_progress"}, out);
    }
}

// Codex's timer does not count comments.
void responses_keep_alive(Call *call, Buffer *out) {
    ensure_created(call, out);
    Snapshot snapshot = {.status = "in_progress", .is_brief = true};
    send_response(call, "response.in_progress", snapshot, out);
}

// Memory may be what failed, so this is brief too.
void responses_fail_stream(Call *call, Buffer *out) {
    ensure_created(call, out);
    Snapshot snapshot = {.status = "failed", .failure = &call->failure, .is_brief = true};
    send_response(call, "response.failed", snapshot, out);
}

static void write_opening(void *dialect, size_t choice_count, Buffer *out) {
    (void)choice_count;
    responses_keep_alive(((Response *)dialect)->output.call, out);
}

static void write_event(void *dialect, const ReplyEvent *event, Buffer *out) {
    Response *response = dialect;
    if (event->kind == REPLY_WAITING) {
        responses_keep_alive(response->output.call, out);
        return;
    }
    response->is_cut_short |= event->kind == REPLY_FINISH && event->finish == FINISH_LENGTH;
    bool ok = output_items_add(&response->output, event, out);
    out->failed |= !ok;
}

static void write_ending(void *dialect, ReplyUsage usage, const Failure *failure, Buffer *out) {
    Response *response = dialect;
    Call *call = response->output.call;
    if (failure) {
        responses_fail_stream(call, out);
        return;
    }
    const char *type = response->is_cut_short ? "response.incomplete" : "response.completed";
    send_response(call, type, final_snapshot(response, &usage), out);
}

static void free_response(void *dialect) {
    output_items_free(&((Response *)dialect)->output);
}

bool responses_respond(Call *call, const Toolset *tools, const ReplyRequest *request, bool stream) {
    static const Translator translator = {write_whole, write_opening, write_event, write_ending};
    Response *response = arena_alloc(call->arena, sizeof *response, &call->failure.error);
    if (!response) {
        return false;
    }
    response->output = output_items_begin(call, tools);
    GenerationPlan plan = {
        .requests = request,
        .request_count = 1,
        .prompt_field = "input",
        .stream = stream,
        .translator = &translator,
        .dialect = response,
        .free_dialect = free_response,
    };
    return generation_respond(call, &plan);
}
