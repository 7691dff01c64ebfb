#include "server/anthropic_response.h"

#include <inttypes.h>
#include <stdio.h>

#include "chat/json_edit.h"
#include "server/anthropic.h"
#include "server/generation.h"
#include "server/sse.h"

// Clients drop thinking that has no signature. Nothing checks it.
#define SIGNATURE "YXB1cw=="

typedef struct {
    Call *call;
    const Slice *stops;
    size_t prompt_tokens;
    FinishReason finish;
    size_t stop_index;
} Response;

static const Json no_input = {.type = JSON_OBJECT};

static void write_identity(JsonWriter *json, const Call *call) {
    char id[40];
    snprintf(id, sizeof id, "msg_%016" PRIx64 "%016" PRIx64, call->id[0], call->id[1]);
    json_write_text(json, "id", id);
    json_write_text(json, "type", "message");
    json_write_text(json, "role", "assistant");
    json_write_text(json, "model", call->lease.name);
}

static void write_stop(JsonWriter *json, const Response *response) {
    static const char *const reasons[] = {
        [FINISH_STOP_TOKEN] = "end_turn",
        [FINISH_STOP_STRING] = "stop_sequence",
        [FINISH_LENGTH] = "max_tokens",
        [FINISH_TOOL_CALLS] = "tool_use",
    };
    json_write_text(json, "stop_reason", reasons[response->finish]);
    if (response->finish == FINISH_STOP_STRING) {
        json_write_slice(json, "stop_sequence", response->stops[response->stop_index]);
    } else {
        json_write_null(json, "stop_sequence");
    }
}

// Clients add the three counts of input up to learn how full the context is.
static void write_usage(JsonWriter *json, ReplyUsage usage) {
    json_begin_object(json, "usage");
    json_write_int(json, "input_tokens", (int64_t)(usage.prompt_tokens - usage.cached_tokens));
    json_write_int(json, "cache_creation_input_tokens", 0);
    json_write_int(json, "cache_read_input_tokens", (int64_t)usage.cached_tokens);
    json_write_int(json, "output_tokens", (int64_t)usage.completion_tokens);
    json_begin_object(json, "output_tokens_details");
    json_write_int(json, "thinking_tokens", (int64_t)usage.reasoning_tokens);
    json_end_object(json);
    json_end_object(json);
}

static void write_text_block(JsonWriter *json, const char *key, BlockKind kind, Slice text) {
    const char *type = kind == BLOCK_REASONING ? "thinking" : "text";
    json_begin_object(json, key);
    json_write_text(json, "type", type);
    json_write_slice(json, type, text);
    if (kind == BLOCK_REASONING) {
        json_write_text(json, "signature", text.length > 0 ? SIGNATURE : "");
    }
    json_end_object(json);
}

static void write_call_block(JsonWriter *json, const char *key, const ReplyCall *call,
                             const Json *input) {
    char id[sizeof "toolu_" + sizeof call->id];
    snprintf(id, sizeof id, "toolu_%s", call->id);
    json_begin_object(json, key);
    json_write_text(json, "type", "tool_use");
    json_write_text(json, "id", id);
    json_write_slice(json, "name", call->name);
    json_write_tree(json, "input", input);
    json_end_object(json);
}

// A call that was cut short has no input. One that the model spoiled will be run, so it keeps its
// text, in a shape that no tool takes and that the model sees again in the history.
static void write_whole_call(JsonWriter *json, Arena *arena, const ReplyCall *call,
                             bool is_cut_short) {
    Error error;
    Json text = json_string(call->arguments);
    Json spoiled = no_input;
    const Json *input = json_parse(arena, call->arguments, (JsonOptions){0}, &error);
    json->out->failed |= !input && error.code == ERROR_MEMORY;
    if (!input && !is_cut_short) {
        json->out->failed |=
            !past_call_arguments(&(PastCall){.arguments = &text}, arena, &spoiled, &error);
    }
    write_call_block(json, NULL, call, input ? input : &spoiled);
}

static void write_whole(void *dialect, const ReplyEvent *choice, size_t count, ReplyUsage usage,
                        JsonWriter *json) {
    (void)count;
    Response *response = dialect;
    response->finish = choice->finish;
    response->stop_index = choice->stop_index;
    json_begin_object(json, NULL);
    write_identity(json, response->call);
    json_begin_array(json, "content");
    if (choice->reasoning.length > 0) {
        write_text_block(json, NULL, BLOCK_REASONING, choice->reasoning);
    }
    if (choice->text.length > 0) {
        write_text_block(json, NULL, BLOCK_TEXT, choice->text);
    }
    for (size_t i = 0; i < choice->call_count; i++) {
        bool is_cut_short = choice->finish == FINISH_LENGTH && i + 1 == choice->call_count;
        write_whole_call(json, response->call->arena, &choice->calls[i], is_cut_short);
    }
    json_end_array(json);
    write_stop(json, response);
    write_usage(json, usage);
    json_end_object(json);
}

static JsonWriter begin_event(Call *call, const char *type, Buffer *out) {
    JsonWriter json = sse_begin_event(out, type);
    json_write_text(&json, "type", type);
    call->position.events++;
    return json;
}

static JsonWriter begin_block_event(Call *call, const char *type, Buffer *out) {
    JsonWriter json = begin_event(call, type, out);
    json_write_int(&json, "index", (int64_t)call->position.blocks - 1);
    return json;
}

static void send_bare_event(Call *call, const char *type, Buffer *out) {
    JsonWriter json = begin_event(call, type, out);
    sse_end_object(&json);
}

// What the cache holds is not yet known. The last usage of the stream replaces this one.
static void start_message(Call *call, size_t prompt_tokens, Buffer *out) {
    JsonWriter json = begin_event(call, "message_start", out);
    json_begin_object(&json, "message");
    write_identity(&json, call);
    json_begin_array(&json, "content");
    json_end_array(&json);
    json_write_null(&json, "stop_reason");
    json_write_null(&json, "stop_sequence");
    write_usage(&json, (ReplyUsage){.prompt_tokens = prompt_tokens});
    json_end_object(&json);
    sse_end_object(&json);
}

static void send_delta(Call *call, const char *type, const char *key, Slice text, Buffer *out) {
    JsonWriter json = begin_block_event(call, "content_block_delta", out);
    json_begin_object(&json, "delta");
    json_write_text(&json, "type", type);
    json_write_slice(&json, key, text);
    json_end_object(&json);
    sse_end_object(&json);
}

static void extend_block(Call *call, Slice text, Buffer *out) {
    if (call->position.open == BLOCK_REASONING) {
        send_delta(call, "thinking_delta", "thinking", text, out);
    } else if (call->position.open == BLOCK_TEXT) {
        send_delta(call, "text_delta", "text", text, out);
    } else {
        send_delta(call, "input_json_delta", "partial_json", text, out);
    }
}

static void close_block(Call *call, Buffer *out) {
    if (call->position.open == BLOCK_REASONING) {
        send_delta(call, "signature_delta", "signature", slice_of(SIGNATURE), out);
    }
    if (call->position.open != BLOCK_NONE) {
        JsonWriter json = begin_block_event(call, "content_block_stop", out);
        sse_end_object(&json);
    }
    call->position.open = BLOCK_NONE;
}

// `tool_call` is for BLOCK_CALL.
static void open_block(Call *call, BlockKind kind, const ReplyCall *tool_call, Buffer *out) {
    close_block(call, out);
    call->position.open = kind;
    call->position.blocks++;
    JsonWriter json = begin_block_event(call, "content_block_start", out);
    if (tool_call) {
        write_call_block(&json, "content_block", tool_call, &no_input);
    } else {
        write_text_block(&json, "content_block", kind, slice_of(""));
    }
    sse_end_object(&json);
}

// The SDKs hide pings from the programs whose timers need them, so an empty delta follows. That
// takes an open block. Before the first token its kind is a guess, and a wrong one stays empty.
void anthropic_keep_alive(Call *call, Buffer *out) {
    if (call->position.events == 0) {
        start_message(call, 0, out);
    }
    send_bare_event(call, "ping", out);
    if (call->position.open == BLOCK_NONE) {
        const Json *type = json_get(json_get(call->body.value, "thinking"), "type");
        bool thinks = type ? !json_is_text(type, "disabled") : call->service->options.thinks;
        open_block(call, thinks ? BLOCK_REASONING : BLOCK_TEXT, NULL, out);
    }
    extend_block(call, slice_of(""), out);
}

static void write_opening(void *dialect, size_t choice_count, Buffer *out) {
    (void)choice_count;
    Response *response = dialect;
    if (response->call->position.events == 0) {
        start_message(response->call, response->prompt_tokens, out);
    }
    send_bare_event(response->call, "ping", out);
}

// A call's block stays open until something follows it, so that a keep-alive need not open one.
static void write_event(void *dialect, const ReplyEvent *event, Buffer *out) {
    Response *response = dialect;
    Call *call = response->call;
    if (event->kind == REPLY_WAITING) {
        anthropic_keep_alive(call, out);
    } else if (event->kind == REPLY_TEXT || event->kind == REPLY_REASONING) {
        BlockKind kind = event->kind == REPLY_TEXT ? BLOCK_TEXT : BLOCK_REASONING;
        if (call->position.open != kind) {
            open_block(call, kind, NULL, out);
        }
        extend_block(call, event->text, out);
    } else if (event->kind == REPLY_CALL_START) {
        open_block(call, BLOCK_CALL, &event->call, out);
    } else if (event->kind == REPLY_CALL_ARGUMENTS) {
        extend_block(call, event->text, out);
    } else if (event->kind == REPLY_FINISH) {
        response->finish = event->finish;
        response->stop_index = event->stop_index;
    }
}

void anthropic_fail_stream(Call *call, Buffer *out) {
    JsonWriter json = sse_begin_event(out, "error");
    anthropic_write_error(&json, &call->failure);
    sse_end_object(&json);
}

static void write_ending(void *dialect, ReplyUsage usage, const Failure *failure, Buffer *out) {
    Response *response = dialect;
    Call *call = response->call;
    if (failure) {
        anthropic_fail_stream(call, out);
        return;
    }
    close_block(call, out);
    JsonWriter json = begin_event(call, "message_delta", out);
    json_begin_object(&json, "delta");
    write_stop(&json, response);
    json_end_object(&json);
    write_usage(&json, usage);
    sse_end_object(&json);
    send_bare_event(call, "message_stop", out);
}

bool anthropic_respond(Call *call, const ReplyRequest *request, bool stream) {
    static const Translator translator = {write_whole, write_opening, write_event, write_ending};
    Response *response = arena_alloc(call->arena, sizeof *response, &call->failure.error);
    if (!response) {
        return false;
    }
    *response =
        (Response){.call = call, .stops = request->stops, .prompt_tokens = request->prompt_length};
    GenerationPlan plan = {
        .requests = request,
        .request_count = 1,
        .prompt_field = "messages",
        .stream = stream,
        .translator = &translator,
        .dialect = response,
    };
    return generation_respond(call, &plan);
}
