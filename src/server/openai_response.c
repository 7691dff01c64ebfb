#include "server/openai_response.h"

#include <inttypes.h>
#include <stdio.h>

#include "server/generation.h"
#include "server/openai.h"
#include "server/sse.h"
#include "server/timings.h"

typedef struct {
    const OpenAiKind *kind;
    const char *model_name;
    char id[48];
    int64_t created;
    bool logprobs;
    bool include_usage;
    ChoiceContext context;
} Response;

static void write_identity(JsonWriter *json, const Response *response) {
    const OpenAiKind *kind = response->kind;
    json_write_text(json, "id", response->id);
    json_write_text(json, "object", response->context.stream ? kind->chunk_object : kind->object);
    json_write_int(json, "created", response->created);
    json_write_text(json, "model", response->model_name);
}

static void write_choice(JsonWriter *json, const Response *response, const ReplyEvent *event) {
    static const char *const reasons[] = {[FINISH_STOP_TOKEN] = "stop",
                                          [FINISH_STOP_STRING] = "stop",
                                          [FINISH_LENGTH] = "length",
                                          [FINISH_TOOL_CALLS] = "tool_calls"};
    const ChoiceContext *context = &response->context;
    json_begin_object(json, NULL);
    json_write_int(json, "index", (int64_t)event->choice);
    response->kind->write_text(json, context, event);
    if (response->logprobs && (event->token_count > 0 || !context->stream)) {
        response->kind->write_logprobs(json, context->tokenizer, event->tokens, event->token_count);
    } else {
        json_write_null(json, "logprobs");
    }
    if (event->kind == REPLY_FINISH) {
        json_write_text(json, "finish_reason", reasons[event->finish]);
    } else {
        json_write_null(json, "finish_reason");
    }
    json_end_object(json);
}

static void write_usage(JsonWriter *json, const Response *response, const ReplyUsage *usage) {
    json_begin_object(json, "usage");
    json_write_int(json, "prompt_tokens", (int64_t)usage->prompt_tokens);
    json_write_int(json, "completion_tokens", (int64_t)usage->completion_tokens);
    json_write_int(json, "total_tokens",
                   (int64_t)(usage->prompt_tokens + usage->completion_tokens));
    json_begin_object(json, "prompt_tokens_details");
    json_write_int(json, "cached_tokens", (int64_t)usage->cached_tokens);
    json_end_object(json);
    if (usage->reasoning_tokens > 0) {
        json_begin_object(json, "completion_tokens_details");
        json_write_int(json, "reasoning_tokens", (int64_t)usage->reasoning_tokens);
        json_end_object(json);
    }
    // In a stream SwiftLM's clients look for it here, and llama.cpp's beside the usage.
    if (response->context.stream) {
        timings_write(json, usage);
    }
    json_end_object(json);
    timings_write(json, usage);
}

// `usage` may be NULL.
static void write_members(JsonWriter *json, const Response *response, const ReplyEvent *choices,
                          size_t count, const ReplyUsage *usage) {
    write_identity(json, response);
    json_begin_array(json, "choices");
    for (size_t i = 0; i < count; i++) {
        write_choice(json, response, &choices[i]);
    }
    json_end_array(json);
    if (usage) {
        write_usage(json, response, usage);
    } else if (response->include_usage) {
        json_write_null(json, "usage");
    }
}

static void write_whole(void *dialect, const ReplyEvent *choices, size_t count, ReplyUsage usage,
                        JsonWriter *json) {
    json_begin_object(json, NULL);
    write_members(json, dialect, choices, count, &usage);
    json_end_object(json);
}

// A keep-alive is a chunk with no text: some clients' timers do not count comments.
static void write_event(void *dialect, const ReplyEvent *event, Buffer *out) {
    if (event->kind == REPLY_CALL_END && event->token_count == 0) {
        return;
    }
    if (event->kind == REPLY_WAITING) {
        sse_write_comment(out, "keepalive");
    }
    JsonWriter json = sse_begin_object(out);
    write_members(&json, dialect, event, 1, NULL);
    sse_end_object(&json);
}

static void write_opening(void *dialect, size_t choice_count, Buffer *out) {
    Response *response = dialect;
    sse_write_comment(out, "connected");
    if (!response->kind->has_opening_chunks) {
        return;
    }
    response->context.opens = true;
    for (size_t i = 0; i < choice_count; i++) {
        write_event(response, &(ReplyEvent){.kind = REPLY_TEXT, .choice = i}, out);
    }
    response->context.opens = false;
}

static void write_ending(void *dialect, ReplyUsage usage, const Failure *failure, Buffer *out) {
    const Response *response = dialect;
    if (!failure && response->include_usage) {
        JsonWriter json = sse_begin_object(out);
        write_members(&json, response, NULL, 0, &usage);
        sse_end_object(&json);
    }
    openai_end_stream(out, failure);
}

static Response response_to(const Call *call, const OpenAiKind *kind, bool stream) {
    Response response = {.kind = kind,
                         .model_name = call->lease.name,
                         .created = call->created,
                         .context.stream = stream};
    snprintf(response.id, sizeof response.id, "%s%016" PRIx64 "%016" PRIx64, kind->id_prefix,
             call->id[0], call->id[1]);
    return response;
}

void openai_keep_alive(const Call *call, const OpenAiKind *kind, Buffer *out) {
    Response response = response_to(call, kind, true);
    write_event(&response, &(ReplyEvent){.kind = REPLY_WAITING, .text = slice_of("")}, out);
}

bool openai_respond(Call *call, const OpenAiKind *kind, const OpenAiOptions *options,
                    const ReplyRequest *requests, size_t request_count) {
    static const Translator translator = {write_whole, write_opening, write_event, write_ending};
    Response *response = arena_alloc(call->arena, sizeof *response, &call->failure.error);
    if (!response) {
        return false;
    }
    *response = response_to(call, kind, options->stream);
    response->logprobs = requests[0].logprobs;
    response->include_usage = options->include_usage;
    response->context.tokenizer = assistant_tokenizer(call->lease.assistant);
    GenerationPlan plan = {
        .requests = requests,
        .request_count = request_count,
        .prompt_field = kind->prompt_field,
        .stream = options->stream,
        .translator = &translator,
        .dialect = response,
    };
    return generation_respond(call, &plan);
}
