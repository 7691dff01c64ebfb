#include "chat/conversation.h"

#include "base/checked.h"
#include "chat/history.h"
#include "chat/json_edit.h"
#include "chat/thinking.h"

static bool build_call(const PastCall *call, Arena *arena, Json *out, Error *error) {
    Json function = {.type = JSON_OBJECT};
    Json arguments;
    *out = (Json){.type = JSON_OBJECT};
    return past_call_arguments(call, arena, &arguments, error) &&
           json_set_string(arena, &function, "name", call->name, error) &&
           json_set(arena, &function, "arguments", &arguments, error) &&
           (call->id.length == 0 || json_set_string(arena, out, "id", call->id, error)) &&
           json_set_string(arena, out, "type", slice_of("function"), error) &&
           json_set(arena, out, "function", &function, error);
}

static bool add_part(Buffer *parts, const char *type, const Slice *text, Arena *arena,
                     Error *error) {
    Json part = {.type = JSON_OBJECT};
    const char *copy = text ? arena_copy(arena, text->bytes, text->length, error) : NULL;
    bool ok = json_set_string(arena, &part, "type", slice_of(type), error) &&
              (!text ||
               (copy && json_set_string(arena, &part, "text", (Slice){copy, text->length}, error)));
    buffer_append(parts, &part, sizeof part);
    return ok && buffer_check(parts, error);
}

// A string, or with attachments a list of parts.
static bool build_content(const ChatRequest *chat, Slice content, Arena *arena, Json *out,
                          Error *error) {
    *out = json_string(content);
    if (!attachment_is_in(content)) {
        return true;
    }
    Buffer parts = {.budget = arena->budget};
    bool ok = true;
    while (ok && content.length > 0) {
        Slice text;
        size_t index;
        bool has_mark = attachment_split(&content, &text, &index);
        ok = (text.length == 0 || add_part(&parts, "text", &text, arena, error)) &&
             (!has_mark ||
              add_part(&parts, attachment_noun(chat->attachments[index].kind), NULL, arena, error));
    }
    const void *items = ok ? arena_copy(arena, parts.bytes, parts.length, error) : NULL;
    *out = json_array(items, parts.length / sizeof(Json));
    buffer_free(&parts);
    return items != NULL;
}

static bool build_message(const ChatRequest *chat, const Message *message, Arena *arena, Json *out,
                          Error *error) {
    static const char *const roles[] = {"system", "user", "assistant", "tool"};
    Json *calls = arena_alloc(arena, size_mul(message->call_count, sizeof *calls), error);
    for (size_t i = 0; calls && i < message->call_count; i++) {
        if (!build_call(&message->calls[i], arena, &calls[i], error)) {
            return false;
        }
    }
    Json list = json_array(calls, message->call_count);
    Json content;
    *out = message->other ? *message->other : (Json){.type = JSON_OBJECT};
    return calls && json_set_string(arena, out, "role", slice_of(roles[message->role]), error) &&
           build_content(chat, message->content, arena, &content, error) &&
           json_set(arena, out, "content", &content, error) &&
           json_set(arena, out, "tool_calls", list.count > 0 ? &list : NULL, error) &&
           (message->reasoning.length == 0 ||
            json_set_string(arena, out, "reasoning_content", message->reasoning, error)) &&
           (message->call_id.length == 0 ||
            json_set_string(arena, out, "tool_call_id", message->call_id, error));
}

static bool build_tool(const Tool *tool, Arena *arena, Json *out, Error *error) {
    if (tool->declared) {
        *out = *tool->declared;
        return true;
    }
    Json function = {.type = JSON_OBJECT};
    *out = (Json){.type = JSON_OBJECT};
    return json_set_string(arena, &function, "name", tool->name, error) &&
           json_set_string(arena, &function, "description", tool->description, error) &&
           json_set(arena, &function, "parameters", tool->parameters, error) &&
           json_set_string(arena, out, "type", slice_of("function"), error) &&
           json_set(arena, out, "function", &function, error);
}

static bool build(const TemplateTraits *traits, const ChatRequest *chat, Arena *arena,
                  Conversation *conversation, Error *error) {
    Json *trees = arena_alloc(arena, 3 * sizeof *trees, error);
    Json *messages = arena_alloc(arena, size_mul(chat->message_count, sizeof *messages), error);
    Json *tools = arena_alloc(arena, size_mul(chat->tool_count, sizeof *tools), error);
    bool ok =
        trees && messages && tools && thinking_variables(traits, chat, arena, &trees[2], error);
    for (size_t i = 0; ok && i < chat->message_count; i++) {
        ok = build_message(chat, &chat->messages[i], arena, &messages[i], error);
    }
    for (size_t i = 0; ok && i < chat->tool_count; i++) {
        ok = build_tool(&chat->tools[i], arena, &tools[i], error);
    }
    if (!ok) {
        return false;
    }
    trees[0] = json_array(messages, chat->message_count);
    trees[1] = json_array(tools, chat->tool_count);
    *conversation = (Conversation){.messages = &trees[0],
                                   .tools = chat->tool_count > 0 ? &trees[1] : NULL,
                                   .variables = &trees[2],
                                   .add_generation_prompt = !chat->omits_generation_prompt};
    return true;
}

static bool has_calls(const ChatRequest *chat) {
    for (size_t i = 0; i < chat->message_count; i++) {
        if (chat->messages[i].call_count > 0) {
            return true;
        }
    }
    return false;
}

bool conversation_build(const TemplateTraits *traits, ChatRequest *chat, Arena *arena,
                        Conversation *conversation, Error *error) {
    // An agent bars calls to get its last answer. Without the tools, none of its prompt is cached.
    if (chat->tool_choice == TOOL_CHOICE_NONE && !has_calls(chat)) {
        chat->tool_count = 0;
    }
    return history_adapt(traits, chat, arena, error) &&
           build(traits, chat, arena, conversation, error);
}
