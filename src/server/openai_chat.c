// /v1/chat/completions.
#include <stdio.h>

#include "server/chat_call.h"
#include "server/common_fields.h"
#include "server/openai.h"
#include "server/openai_logprobs.h"
#include "server/openai_messages.h"
#include "server/openai_response.h"

// A delta that goes on with a call has only its index and more arguments.
static void write_call(JsonWriter *json, const ReplyCall *call, bool is_delta, bool is_new,
                       Slice arguments) {
    json_begin_object(json, NULL);
    if (is_delta) {
        json_write_int(json, "index", (int64_t)call->index);
    }
    if (is_new) {
        char id[sizeof "call_" + sizeof call->id];
        snprintf(id, sizeof id, "call_%s", call->id);
        json_write_text(json, "id", id);
        json_write_text(json, "type", "function");
    }
    json_begin_object(json, "function");
    if (is_new) {
        json_write_slice(json, "name", call->name);
    }
    json_write_slice(json, "arguments", arguments);
    json_end_object(json);
    json_end_object(json);
}

static void write_delta(JsonWriter *json, const ReplyEvent *event) {
    if (event->kind == REPLY_CALL_START || event->kind == REPLY_CALL_ARGUMENTS) {
        json_begin_array(json, "tool_calls");
        write_call(json, &event->call, true, event->kind == REPLY_CALL_START, event->text);
        json_end_array(json);
    } else if (event->kind == REPLY_REASONING) {
        json_write_slice(json, "reasoning_content", event->text);
    } else if (event->kind == REPLY_TEXT || event->kind == REPLY_WAITING) {
        json_write_slice(json, "content", event->text);
    }
}

static void write_whole(JsonWriter *json, const ReplyEvent *choice) {
    if (choice->call_count > 0 && choice->text.length == 0) {
        json_write_null(json, "content");
    } else {
        json_write_slice(json, "content", choice->text);
    }
    if (choice->reasoning.length > 0) {
        json_write_slice(json, "reasoning_content", choice->reasoning);
    }
    if (choice->call_count > 0) {
        json_begin_array(json, "tool_calls");
        for (size_t i = 0; i < choice->call_count; i++) {
            write_call(json, &choice->calls[i], false, true, choice->calls[i].arguments);
        }
        json_end_array(json);
    }
    json_write_null(json, "refusal");
}

static void write_message(JsonWriter *json, const ChoiceContext *context, const ReplyEvent *event) {
    json_begin_object(json, context->stream ? "delta" : "message");
    if (context->opens || !context->stream) {
        json_write_text(json, "role", "assistant");
    }
    (context->stream ? write_delta : write_whole)(json, event);
    json_end_object(json);
}

static const OpenAiKind chat_completion = {
    .id_prefix = "chatcmpl-",
    .object = "chat.completion",
    .chunk_object = "chat.completion.chunk",
    .prompt_field = "messages",
    .has_opening_chunks = true,
    .write_text = write_message,
    .write_logprobs = openai_write_chat_logprobs,
};

static bool refuse_audio(const Field *body) {
    Field audio = field_get(body, "audio");
    return !audio.value || field_unsupported(&audio, "is not supported: replies are text");
}

bool openai_chat(Call *call) {
    ChatRequest chat;
    OpenAiOptions options;
    Field format = field_get(&call->body, "response_format");
    return openai_read_conversation(call, &chat) && openai_read_options(call, &options) &&
           openai_read_logprobs(&call->body, &options.request) && refuse_audio(&call->body) &&
           common_read_format(&format, &chat.response_schema) &&
           call_prepare_chat(call, &chat, "messages", &options.request) &&
           openai_respond(call, &chat_completion, &options, &options.request, 1);
}

void openai_keep_chat_alive(Call *call, Buffer *out) {
    openai_keep_alive(call, &chat_completion, out);
}
