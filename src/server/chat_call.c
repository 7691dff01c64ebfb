#include "server/chat_call.h"

#include "chat/thinking.h"

static ChatRequest with_defaults(const Call *call, const ChatRequest *given) {
    ChatRequest chat = *given;
    if (call->service->options.thinks && thinking_switch(&chat, false) == THINKING_DEFAULT) {
        chat.thinking.mode = THINKING_ON;
    }
    if (!chat.thinking.has_budget && call->service->options.thinking_budget > 0) {
        chat.thinking.has_budget = true;
        chat.thinking.budget = call->service->options.thinking_budget;
    }
    return chat;
}

// The attachment that the error is about, or else `fallback`.
static const char *attachment_field(const ChatRequest *chat, const Error *error,
                                    const char *fallback) {
    Slice subject = {error->message, strcspn(error->message, ":")};
    for (size_t i = 0; i < chat->attachment_count; i++) {
        if (slice_is(subject, chat->attachments[i].name)) {
            return chat->attachments[i].name;
        }
    }
    return fallback;
}

bool call_render_chat(Call *call, const ChatRequest *chat, const char *field,
                      RenderedPrompt *prompt) {
    ChatRequest whole = with_defaults(call, chat);
    return chat_render(call->lease.assistant, &whole, call->arena, prompt, &call->failure.error) ||
           failure_blame(&call->failure, attachment_field(chat, &call->failure.error, field));
}

// Each dialect has its own name for the field that holds the answer's schema.
static const char *format_field(const Json *body, const char *fallback) {
    if (json_get(json_get(body, "text"), "format")) {
        return "text.format";
    }
    return json_get(body, "response_format") ? "response_format" : fallback;
}

bool call_prepare_chat(Call *call, const ChatRequest *chat, const char *field,
                       ReplyRequest *request) {
    ChatRequest whole = with_defaults(call, chat);
    if (chat_prepare(call->lease.assistant, &whole, call->arena, request, &call->failure.error)) {
        return true;
    }
    Slice message = slice_of(call->failure.error.message);
    if (slice_starts_with(message, "tool_choice")) {
        field = "tool_choice";
    } else if (slice_starts_with(message, "tools:")) {
        field = "tools";
    } else if (slice_starts_with(message, "cannot enforce")) {
        field = format_field(call->body.value, field);
    }
    return failure_blame(&call->failure, attachment_field(chat, &call->failure.error, field));
}
