// /v1/messages and /v1/messages/count_tokens.
#include "server/anthropic.h"
#include "server/anthropic_content.h"
#include "server/anthropic_response.h"
#include "server/chat_call.h"
#include "server/common_fields.h"

static bool read_tool_choice(const Field *body, ChatRequest *chat) {
    static const char *const types[] = {
        [TOOL_CHOICE_AUTO] = "auto",
        [TOOL_CHOICE_NONE] = "none",
        [TOOL_CHOICE_REQUIRED] = "any",
        [TOOL_CHOICE_NAMED] = "tool",
    };
    Field choice = field_get(body, "tool_choice");
    if (!json_is(choice.value, JSON_OBJECT)) {
        return field_allow(&choice, JSON_OBJECT);
    }
    Field type = field_get(&choice, "type");
    for (ToolChoice kind = TOOL_CHOICE_AUTO; kind <= TOOL_CHOICE_NAMED; kind++) {
        if (json_is_text(type.value, types[kind])) {
            chat->tool_choice = kind;
            return field_read_bool(&choice, "disable_parallel_tool_use", &chat->single_call) &&
                   (kind != TOOL_CHOICE_NAMED ||
                    field_require_text(&choice, "name", &chat->chosen_tool));
        }
    }
    return field_invalid(&type, "must be auto, any, tool or none");
}

// Programs that do not ask for thinking expect their text in the first block, so it is off unless
// the server or the template's variables say otherwise. Any type but "disabled" asks for it.
static bool read_thinking(const Call *call, ChatRequest *chat) {
    Field thinking = field_get(&call->body, "thinking");
    if (!thinking.value) {
        bool is_decided =
            call->service->options.thinks || json_get(chat->variables, "enable_thinking");
        chat->thinking.mode = is_decided ? THINKING_DEFAULT : THINKING_OFF;
        return true;
    }
    Slice type;
    if (!field_expect(&thinking, JSON_OBJECT) || !field_require_text(&thinking, "type", &type)) {
        return false;
    }
    chat->thinking.mode = slice_is(type, "disabled") ? THINKING_OFF : THINKING_ON;
    chat->thinking.has_budget = field_get(&thinking, "budget_tokens").value != NULL;
    return field_read_size(&thinking, "budget_tokens", 0, INT32_MAX, &chat->thinking.budget);
}

static bool read_output_config(const Field *body, ChatRequest *chat) {
    Field config = field_get(body, "output_config");
    Field format = field_get(&config, "format");
    if (!format.value) {
        format = field_get(body, "output_format"); // Its name while it was in beta.
    }
    return field_allow(&config, JSON_OBJECT) &&
           common_read_effort(&config, "effort", &chat->thinking.effort) &&
           common_read_format(&format, &chat->response_schema);
}

static bool read_chat(Call *call, ChatRequest *chat) {
    const Field *body = &call->body;
    *chat = (ChatRequest){0};
    return anthropic_read_content(call, chat) && read_tool_choice(body, chat) &&
           common_read_variables(body, &chat->variables) && read_thinking(call, chat) &&
           read_output_config(body, chat);
}

// In this dialect, a last message of the assistant is the start of the reply.
static bool refuse_prefill(const Field *body, const ChatRequest *chat) {
    Field messages = field_get(body, "messages");
    return chat->messages[chat->message_count - 1].role != ROLE_ASSISTANT ||
           field_unsupported(&messages, "must not end with the assistant's: prefilling a reply is "
                                        "not supported");
}

bool anthropic_messages(Call *call) {
    const Field *body = &call->body;
    ChatRequest chat;
    ReplyRequest request = {.choices = 1};
    bool stream = false;
    return read_chat(call, &chat) && refuse_prefill(body, &chat) &&
           common_read_settings(body, "max_tokens", &request.settings) &&
           common_read_stops(body, "stop_sequences", call->arena, &request) &&
           field_read_bool(body, "stream", &stream) &&
           call_prepare_chat(call, &chat, "messages", &request) &&
           anthropic_respond(call, &request, stream);
}

bool anthropic_count_tokens(Call *call) {
    ChatRequest chat;
    ReplyRequest request = {.choices = 1};
    if (!read_chat(call, &chat) || !call_prepare_chat(call, &chat, "messages", &request)) {
        return false;
    }
    json_begin_object(&call->json, NULL);
    json_write_int(&call->json, "input_tokens", (int64_t)request.prompt_length);
    json_end_object(&call->json);
    return true;
}
