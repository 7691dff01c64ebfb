// /v1/chat/completions.
#include "server/openai.h"
#include "server/openai_logprobs.h"
#include "server/openai_messages.h"
#include "server/openai_response.h"

static void write_message(JsonWriter *json, const ChoiceContext *context, const ReplyEvent *event) {
    json_begin_object(json, context->stream ? "delta" : "message");
    if (context->opens || !context->stream) {
        json_write_text(json, "role", "assistant");
    }
    if (event->kind != REPLY_FINISH || !context->stream) {
        json_write_slice(json, "content", event->text);
    }
    if (!context->stream) {
        json_write_null(json, "refusal");
    }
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

// These ask for a kind of reply that cannot be promised.
static bool refuse_unsupported(const Field *body) {
    Field tool_choice = field_get(body, "tool_choice");
    if (tool_choice.value && !json_is_text(tool_choice.value, "auto") &&
        !json_is_text(tool_choice.value, "none")) {
        return field_unsupported(&tool_choice, "is supported only as 'auto' or 'none'");
    }
    Field audio = field_get(body, "audio");
    return !audio.value || field_unsupported(&audio, "is not supported: replies are text");
}

bool openai_chat(Call *call) {
    Conversation conversation;
    OpenAiOptions options;
    if (!openai_read_conversation(call, &conversation) || !openai_read_options(call, &options) ||
        !openai_read_logprobs(&call->body, &options.request) || !refuse_unsupported(&call->body)) {
        return false;
    }
    TokenList prompt = {.budget = call->arena->budget};
    bool ok = assistant_encode_chat(call->lease.assistant, &conversation, &prompt,
                                    &call->failure.error) ||
              failure_blame(&call->failure, "messages");
    options.request.prompt = prompt.ids;
    options.request.prompt_length = prompt.count;
    ok = ok && openai_respond(call, &chat_completion, &options, &options.request, 1);
    token_list_free(&prompt);
    return ok;
}

void openai_keep_chat_alive(const Call *call, Buffer *out) {
    openai_keep_alive(call, &chat_completion, out);
}
