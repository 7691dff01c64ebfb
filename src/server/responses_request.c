// /v1/responses and /v1/responses/input_tokens.
#include "server/chat_call.h"
#include "server/common_fields.h"
#include "server/responses.h"
#include "server/responses_input.h"
#include "server/responses_response.h"

// Ignoring one of these would lose the conversation, or give another reply than the one asked for.
static bool refuse_unsupported(const Field *body) {
    static const char *const stored[] = {"previous_response_id", "conversation", "prompt"};
    for (size_t i = 0; i < COUNT_OF(stored); i++) {
        Field field = field_get(body, stored[i]);
        if (field.value) {
            return field_unsupported(&field, "is not supported: this server stores nothing, so "
                                             "send the whole conversation as input");
        }
    }
    Field background = field_get(body, "background");
    if (json_is_true(background.value)) {
        return field_unsupported(&background, "is not supported: this server stores nothing");
    }
    Field include = field_get(body, "include");
    bool ok = field_allow(&include, JSON_ARRAY);
    for (size_t i = 0; ok && i < field_count(&include); i++) {
        Field item = field_item(&include, i);
        ok = !json_is_text(item.value, "message.output_text.logprobs") ||
             field_unsupported(&item, "is not supported; /v1/chat/completions gives logprobs");
    }
    return ok;
}

static bool read_chat(Call *call, Toolset *tools, ChatRequest *chat) {
    const Field *body = &call->body;
    Field reasoning = field_get(body, "reasoning");
    Field text = field_get(body, "text");
    Field format = field_get(&text, "format");
    bool parallel = true;
    *chat = (ChatRequest){0};
    bool ok =
        refuse_unsupported(body) && responses_read_input(call, tools, chat) &&
        field_read_bool(body, "parallel_tool_calls", &parallel) &&
        common_read_variables(body, &chat->variables) && field_allow(&reasoning, JSON_OBJECT) &&
        common_read_effort(&reasoning, "effort", &chat->thinking.effort) &&
        field_allow(&text, JSON_OBJECT) && common_read_format(&format, &chat->response_schema);
    chat->single_call = !parallel;
    return ok;
}

bool responses_create(Call *call) {
    Toolset tools = {.arena = call->arena};
    ChatRequest chat;
    ReplyRequest request = {.choices = 1};
    bool stream = false;
    return read_chat(call, &tools, &chat) &&
           common_read_settings(&call->body, "max_output_tokens", &request.settings) &&
           field_read_bool(&call->body, "stream", &stream) &&
           call_prepare_chat(call, &chat, "input", &request) &&
           responses_respond(call, &tools, &request, stream);
}

bool responses_count_tokens(Call *call) {
    Toolset tools = {.arena = call->arena};
    ChatRequest chat;
    ReplyRequest request = {.choices = 1};
    if (!read_chat(call, &tools, &chat) || !call_prepare_chat(call, &chat, "input", &request)) {
        return false;
    }
    json_begin_object(&call->json, NULL);
    json_write_text(&call->json, "object", "response.input_tokens");
    json_write_int(&call->json, "input_tokens", (int64_t)request.prompt_length);
    json_end_object(&call->json);
    return true;
}
