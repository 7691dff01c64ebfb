// Runs a public request: a reply's events become calls of the callback, and a result.
#include "api/handles.h"
#include "base/checked.h"
#include "chat/reply.h"

// How often a callback gets the chance to stop a reply that has no text for it.
#define POLL_SECONDS 0.1

// The size of the result in the first release, which every later one still accepts.
#define FIRST_RESULT_SIZE (offsetof(ApusResult, finish_reason) + sizeof(ApusFinishReason))

typedef struct {
    ApusTextCallback callback;
    void *context;
    ApusResult *result;
} Listener;

static bool follow(Reply *reply, Listener listener, Buffer *text, ApusFinishReason *reason,
                   Error *error) {
    static const ApusFinishReason reasons[] = {[FINISH_STOP_TOKEN] = APUS_FINISH_STOP_TOKEN,
                                               [FINISH_STOP_STRING] = APUS_FINISH_STOP_STRING,
                                               [FINISH_LENGTH] = APUS_FINISH_LENGTH};
    while (true) {
        ReplyEvent event;
        if (reply_next(reply, POLL_SECONDS, &event, error) == REPLY_FAILED) {
            return false;
        }
        if (event.kind == REPLY_FINISH) {
            *reason = reasons[event.finish];
            return true;
        }
        buffer_append(text, event.text.bytes, event.text.length);
        if (!buffer_check(text, error)) {
            return false;
        }
        if (listener.callback &&
            !listener.callback(listener.context, event.text.bytes, event.text.length)) {
            *reason = APUS_FINISH_CALLBACK;
            return true;
        }
    }
}

// Fields that only a newer header knows are zeroed.
static void write_result(ApusResult *out, Slice text, ReplyUsage usage, ApusFinishReason reason) {
    ApusResult result = {.size = out->size,
                         .text = text.bytes,
                         .text_length = text.length,
                         .prompt_tokens = usage.prompt_tokens,
                         .completion_tokens = usage.completion_tokens,
                         .prompt_seconds = usage.prompt_seconds,
                         .completion_seconds = usage.completion_seconds,
                         .finish_reason = reason,
                         .cached_tokens = usage.cached_tokens};
    memset(out, 0, result.size);
    memcpy(out, &result, size_min(result.size, sizeof result));
}

static bool run(ApusRequest *request, const int32_t *prompt, size_t count, bool raw,
                Listener listener, Error *error) {
    if (listener.result && listener.result->size < FIRST_RESULT_SIZE) {
        return error_set(error, ERROR_INVALID, "result.size must be sizeof(ApusResult)");
    }
    ReplyRequest asked = {.prompt = prompt,
                          .prompt_length = count,
                          .raw = raw,
                          .settings = request->settings,
                          .kv_bits = request->kv_bits,
                          .biases = (const LogitBias *)request->biases.bytes,
                          .bias_count = request->biases.length / sizeof(LogitBias),
                          .stops = (const Slice *)request->stops.bytes,
                          .stop_count = request->stops.length / sizeof(Slice)};
    Reply *reply = reply_start(request->assistant, &asked, error);
    if (!reply) {
        return false;
    }
    ApusFinishReason reason;
    buffer_free(&request->text);
    bool ok = follow(reply, listener, &request->text, &reason, error);
    if (ok && listener.result) {
        write_result(listener.result, buffer_slice(&request->text), reply_usage(reply), reason);
    }
    reply_free(reply);
    return ok;
}

ApusStatus apus_chat(ApusRequest *request, ApusTextCallback callback, void *context,
                     ApusResult *result) {
    if (!request) {
        return STATUS_NULL("request");
    }
    if (request->messages.length == 0) {
        return status_printf(APUS_ERROR_INVALID, "the request has no messages");
    }
    Json messages = {.type = JSON_ARRAY,
                     .count = request->messages.length / sizeof(Json),
                     .items = (const Json *)request->messages.bytes};
    Conversation conversation = {
        .messages = &messages, .variables = request->variables, .add_generation_prompt = true};
    Error error;
    Listener listener = {callback, context, result};
    TokenList tokens = {.budget = request->arena.budget};
    bool ok = assistant_encode_chat(request->assistant, &conversation, &tokens, &error) &&
              run(request, tokens.ids, tokens.count, false, listener, &error);
    token_list_free(&tokens);
    return status_of(ok, &error);
}

ApusStatus apus_complete(ApusRequest *request, const char *prompt, ApusTextCallback callback,
                         void *context, ApusResult *result) {
    if (!request || !prompt) {
        return STATUS_NULL("request and prompt");
    }
    Error error;
    Listener listener = {callback, context, result};
    TokenList tokens = {.budget = request->arena.budget};
    bool ok = assistant_encode_prompt(request->assistant, slice_of(prompt), &tokens, &error) &&
              run(request, tokens.ids, tokens.count, true, listener, &error);
    token_list_free(&tokens);
    return status_of(ok, &error);
}

ApusStatus apus_complete_tokens(ApusRequest *request, const int32_t *prompt, size_t count,
                                ApusTextCallback callback, void *context, ApusResult *result) {
    if (!request || !prompt) {
        return STATUS_NULL("request and prompt");
    }
    Error error;
    Listener listener = {callback, context, result};
    return status_of(run(request, prompt, count, true, listener, &error), &error);
}
