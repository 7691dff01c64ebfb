#include "server/openai_tools.h"

#include "base/checked.h"
#include "chat/syntax.h"
#include "server/custom_input.h"

static bool check_count(const Field *list) {
    size_t count = field_count(list);
    return count <= CHAT_MAX_TOOLS ||
           field_invalid(list, "has %zu tools, and the limit is %d", count, CHAT_MAX_TOOLS);
}

static bool is_custom(const Field *holder) {
    return json_is_text(json_get(holder->value, "type"), "custom");
}

// Some clients write its members into the holder itself, as the Responses API has them.
static Field function_of(const Field *holder) {
    Field function = field_get(holder, is_custom(holder) ? "custom" : "function");
    return !function.value && json_get(holder->value, "name") ? *holder : function;
}

static bool read_name(const Field *holder, Slice *out) {
    Field function = function_of(holder);
    Field name = field_get(&function, "name");
    if (!field_expect(holder, JSON_OBJECT) || !field_expect(&function, JSON_OBJECT) ||
        !field_expect(&name, JSON_STRING)) {
        return false;
    }
    *out = name.value->text;
    return out->length > 0 || field_invalid(&name, "must not be empty");
}

static bool read_tool(const Field *item, Arena *arena, Tool *tool) {
    Field function = function_of(item);
    Field description = field_get(&function, "description");
    Field parameters = field_get(&function, "parameters");
    if (!read_name(item, &tool->name) || !field_allow(&description, JSON_STRING) ||
        !field_allow(&parameters, JSON_OBJECT)) {
        return false;
    }
    tool->description = description.value ? description.value->text : slice_of("");
    if (is_custom(item)) {
        tool->parameters = custom_tool_parameters(arena, &item->failure->error);
        return tool->parameters != NULL;
    }
    tool->parameters = parameters.value;
    tool->declared = function.value == item->value ? NULL : item->value;
    return field_read_bool(&function, "strict", &tool->strict);
}

// Such as a web search, which only OpenAI's own servers run.
static bool is_hosted(const Json *tool) {
    const Json *type = json_get(tool, "type");
    return json_is(type, JSON_STRING) && !json_is_text(type, "function") &&
           !json_is_text(type, "custom") && !json_get(tool, "function");
}

static bool read_mode(const Field *mode, ChatRequest *chat) {
    if (json_is_text(mode->value, "none")) {
        chat->tool_choice = TOOL_CHOICE_NONE;
    } else if (json_is_text(mode->value, "required") || json_is_text(mode->value, "any")) {
        chat->tool_choice = TOOL_CHOICE_REQUIRED;
        return chat->tool_count > 0 ||
               field_invalid(mode, "requires a call, but there are no tools");
    } else if (mode->value && !json_is_text(mode->value, "auto")) {
        return field_invalid(mode, "must be none, auto, required or a function");
    }
    return true;
}

static const Tool *read_reference(const Field *field, const ChatRequest *chat) {
    Slice name;
    if (!read_name(field, &name)) {
        return NULL;
    }
    const Tool *tool = tool_find(chat->tools, chat->tool_count, name);
    if (!tool) {
        field_format(field, ERROR_INVALID, "names '%.*s', which is not among tools",
                     SLICE_ARGS(name));
    }
    return tool;
}

static bool read_allowed(const Field *allowed, Arena *arena, ChatRequest *chat) {
    Field list = field_get(allowed, "tools");
    Field mode = field_get(allowed, "mode");
    size_t count = field_count(&list);
    Tool *tools = arena_alloc(arena, size_mul(count, sizeof *tools), &allowed->failure->error);
    if (!tools || !field_expect(&list, JSON_ARRAY) || !check_count(&list)) {
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        Field item = field_item(&list, i);
        const Tool *tool = read_reference(&item, chat);
        if (!tool) {
            return false;
        }
        tools[i] = *tool;
    }
    chat->tools = tools;
    chat->tool_count = count;
    return read_mode(&mode, chat);
}

static bool read_choice(const Field *body, Arena *arena, ChatRequest *chat) {
    Field choice = field_get(body, "tool_choice");
    Field allowed = field_get(&choice, "allowed_tools");
    if (allowed.value) {
        return read_allowed(&allowed, arena, chat);
    }
    if (!json_is(choice.value, JSON_OBJECT)) {
        return read_mode(&choice, chat);
    }
    const Tool *tool = read_reference(&choice, chat);
    if (tool) {
        chat->tool_choice = TOOL_CHOICE_NAMED;
        chat->chosen_tool = tool->name;
    }
    return tool != NULL;
}

bool openai_read_tools(const Field *body, Arena *arena, ChatRequest *chat) {
    Field list = field_get(body, "tools");
    size_t count = field_count(&list);
    Tool *tools = arena_alloc(arena, size_mul(count, sizeof *tools), &body->failure->error);
    bool is_parallel = true;
    if (!tools || !field_allow(&list, JSON_ARRAY) || !check_count(&list) ||
        !field_read_bool(body, "parallel_tool_calls", &is_parallel)) {
        return false;
    }
    chat->tools = tools;
    chat->single_call = !is_parallel;
    for (size_t i = 0; i < count; i++) {
        Field item = field_item(&list, i);
        if (!is_hosted(item.value) && !read_tool(&item, arena, &tools[chat->tool_count++])) {
            return false;
        }
    }
    return read_choice(body, arena, chat);
}
