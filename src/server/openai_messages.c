#include "server/openai_messages.h"

#include "base/checked.h"

static Json text_value(Slice text) {
    return (Json){.type = JSON_STRING, .text = text};
}

// Makes `*object` a copy of itself in which `key` is `*value`, or is absent if that is NULL.
// Members keep their order, which shows in a prompt.
static bool set_member(Arena *arena, Json *object, const char *key, const Json *value,
                       Error *error) {
    JsonMember *members = arena_alloc(arena, size_mul(object->count + 1, sizeof *members), error);
    if (!members) {
        return false;
    }
    size_t count = 0;
    for (size_t i = 0; i < object->count; i++) {
        if (!slice_is(object->members[i].key, key)) {
            members[count++] = object->members[i];
        } else if (value) {
            members[count++] = (JsonMember){slice_of(key), *value};
            value = NULL;
        }
    }
    if (value) {
        members[count++] = (JsonMember){slice_of(key), *value};
    }
    object->members = members;
    object->count = count;
    return true;
}

// Builds an array from what `read` makes of each item of one.
static bool read_each(const Field *array, Arena *arena, Json *out,
                      bool (*read)(const Field *item, Arena *arena, Json *out)) {
    if (!field_expect(array, JSON_ARRAY)) {
        return false;
    }
    size_t count = field_count(array);
    Json *items = arena_alloc(arena, size_mul(count, sizeof *items), &array->failure->error);
    if (!items) {
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        Field item = field_item(array, i);
        if (!field_expect(&item, JSON_OBJECT) || !read(&item, arena, &items[i])) {
            return false;
        }
    }
    *out = (Json){.type = JSON_ARRAY, .count = count, .items = items};
    return true;
}

static bool read_role(const Field *message, Json *out) {
    static const char *const roles[][2] = {
        {"system", "system"},       {"developer", "system"}, {"user", "user"},
        {"assistant", "assistant"}, {"tool", "tool"},        {"function", "tool"},
    };
    Field role = field_get(message, "role");
    if (!field_expect(&role, JSON_STRING)) {
        return false;
    }
    for (size_t i = 0; i < COUNT_OF(roles); i++) {
        if (json_is_text(role.value, roles[i][0])) {
            *out = text_value(slice_of(roles[i][1]));
            return true;
        }
    }
    return field_invalid(&role, "must be system, developer, user, assistant or tool, not '%.*s'",
                         SLICE_ARGS(role.value->text));
}

static bool read_part(const Field *part, Arena *arena, Json *out) {
    (void)arena;
    Field type = field_get(part, "type");
    if (!field_expect(&type, JSON_STRING)) {
        return false;
    }
    if (!json_is_text(type.value, "text") && !json_is_text(type.value, "refusal")) {
        return field_unsupported(&type, "'%.*s' is not supported: content must be text",
                                 SLICE_ARGS(type.value->text));
    }
    Field text = field_get(part, type.value->text.bytes);
    if (!field_expect(&text, JSON_STRING)) {
        return false;
    }
    *out = *text.value;
    return true;
}

static bool join_lines(const Json *texts, Arena *arena, Json *out, Error *error) {
    size_t size = 1;
    for (size_t i = 0; i < texts->count; i++) {
        size += texts->items[i].text.length + 1;
    }
    char *joined = arena_alloc(arena, size, error);
    if (!joined) {
        return false;
    }
    size_t length = 0;
    for (size_t i = 0; i < texts->count; i++) {
        Slice text = texts->items[i].text;
        if (i > 0) {
            joined[length++] = '\n';
        }
        memcpy(joined + length, text.bytes, text.length);
        length += text.length;
    }
    *out = text_value((Slice){joined, length});
    return true;
}

// Always a string: many templates fail on null or on parts.
static bool read_content(const Field *message, bool required, Arena *arena, Json *out) {
    Field content = field_get(message, "content");
    if (json_is(content.value, JSON_ARRAY)) {
        Json texts;
        return read_each(&content, arena, &texts, read_part) &&
               join_lines(&texts, arena, out, &message->failure->error);
    }
    *out = content.value ? *content.value : text_value(slice_of(""));
    bool is_missing = required && !json_get(message->value, "content");
    return (out->type == JSON_STRING && !is_missing) ||
           field_mismatch(&content, "a string or an array of parts");
}

// Templates walk the arguments as an object. A call that was cut short comes back with every
// later turn and must not fail them all, so what is no object becomes {"arguments": itself}.
static bool read_arguments(const Json *arguments, Arena *arena, Json *out, Error *error) {
    *out = (Json){.type = JSON_OBJECT};
    if (!arguments || json_is_text(arguments, "")) {
        return true;
    }
    const Json *parsed = arguments;
    if (arguments->type == JSON_STRING) {
        parsed = json_parse(arena, arguments->text, (JsonOptions){0}, error);
        if (!parsed && error->code == ERROR_MEMORY) {
            return false;
        }
    }
    if (json_is(parsed, JSON_OBJECT)) {
        *out = *parsed;
        return true;
    }
    return set_member(arena, out, "arguments", arguments, error);
}

static bool require_named(const Field *function) {
    Field name = field_get(function, "name");
    return field_expect(function, JSON_OBJECT) && field_expect(&name, JSON_STRING);
}

static bool read_tool_call(const Field *call, Arena *arena, Json *out) {
    Error *error = &call->failure->error;
    Field function = field_get(call, "function");
    if (!require_named(&function)) {
        return false;
    }
    Json arguments;
    Json rewritten = *function.value;
    *out = *call->value;
    return read_arguments(field_get(&function, "arguments").value, arena, &arguments, error) &&
           set_member(arena, &rewritten, "arguments", &arguments, error) &&
           set_member(arena, out, "function", &rewritten, error);
}

// Other members, such as "name" and "reasoning_content", reach the template as they are.
static bool read_message(const Field *message, Arena *arena, Json *out) {
    Error *error = &message->failure->error;
    Field call_list = field_get(message, "tool_calls");
    Json role;
    Json content;
    Json calls = {.type = JSON_ARRAY};
    *out = *message->value;
    return read_role(message, &role) &&
           read_content(message, !json_is_text(&role, "assistant"), arena, &content) &&
           (!call_list.value || read_each(&call_list, arena, &calls, read_tool_call)) &&
           set_member(arena, out, "role", &role, error) &&
           set_member(arena, out, "content", &content, error) &&
           (!call_list.value ||
            set_member(arena, out, "tool_calls", calls.count > 0 ? &calls : NULL, error));
}

static bool read_tools(const Field *body, Conversation *conversation) {
    Field tools = field_get(body, "tools");
    if (!field_allow(&tools, JSON_ARRAY)) {
        return false;
    }
    for (size_t i = 0; i < field_count(&tools); i++) {
        Field tool = field_item(&tools, i);
        Field function = field_get(&tool, "function");
        if (!field_expect(&tool, JSON_OBJECT) || (function.value && !require_named(&function))) {
            return false;
        }
    }
    bool withheld = json_is_text(json_get(body->value, "tool_choice"), "none");
    conversation->tools = field_count(&tools) > 0 && !withheld ? tools.value : NULL;
    return true;
}

// A field of the body beats the variable of its name, and both beat what an effort implies, and
// that beats the server's default.
static bool read_variables(const Field *body, bool thinks, Arena *arena,
                           Conversation *conversation) {
    static const Json no = {.type = JSON_BOOL};
    static const Json yes = {.type = JSON_BOOL, .boolean = true};
    Error *error = &body->failure->error;
    Field given = field_get(body, "chat_template_kwargs");
    Field thinking = field_get(body, "enable_thinking");
    Field effort = field_get(body, "reasoning_effort");
    if (!field_allow(&given, JSON_OBJECT) || !field_allow(&thinking, JSON_BOOL) ||
        !field_allow(&effort, JSON_STRING)) {
        return false;
    }
    if (!thinking.value && !json_get(given.value, thinking.key)) {
        if (json_is_text(effort.value, "none")) {
            thinking.value = &no;
        } else if (thinks) {
            thinking.value = &yes;
        }
    }
    Json *variables = arena_alloc(arena, sizeof *variables, error);
    if (!variables) {
        return false;
    }
    *variables = given.value ? *given.value : (Json){.type = JSON_OBJECT};
    conversation->variables = variables;
    return (!thinking.value || set_member(arena, variables, thinking.key, thinking.value, error)) &&
           (!effort.value || set_member(arena, variables, effort.key, effort.value, error));
}

// Ignoring one of these would give another prompt than the one asked for.
static bool refuse_unsupported(const Field *body) {
    Field template = field_get(body, "chat_template");
    if (template.value) {
        return field_unsupported(&template,
                                 "cannot come from a request; the server has --chat-template-file");
    }
    Field functions = field_get(body, "functions");
    if (field_count(&functions) > 0) {
        return field_unsupported(&functions, "is not supported; use tools");
    }
    Field continuing = field_get(body, "continue_final_message");
    return !json_is_true(continuing.value) || field_unsupported(&continuing, "is not supported");
}

bool openai_read_conversation(const Call *call, Conversation *conversation) {
    const Field *body = &call->body;
    Arena *arena = call->arena;
    Field list = field_get(body, "messages");
    Json *messages = arena_alloc(arena, sizeof *messages, &body->failure->error);
    *conversation = (Conversation){.messages = messages, .add_generation_prompt = true};
    return messages && read_each(&list, arena, messages, read_message) &&
           (messages->count > 0 || field_invalid(&list, "must not be empty")) &&
           read_tools(body, conversation) &&
           read_variables(body, call->service->options.thinks, arena, conversation) &&
           field_read_bool(body, "add_generation_prompt", &conversation->add_generation_prompt) &&
           refuse_unsupported(body);
}
