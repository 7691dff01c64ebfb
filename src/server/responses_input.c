#include "server/responses_input.h"

#include "chat/json_edit.h"
#include "server/openai_messages.h"

typedef struct {
    ChatBuilder builder;
    Toolset *tools;
} Reading;

static bool read_part(ChatBuilder *builder, const Field *part, Role role) {
    static const char *const texts[][2] = {
        {"input_text", "text"}, {"output_text", "text"}, {"text", "text"}, {"refusal", "refusal"}};
    Slice name;
    if (!field_expect(part, JSON_OBJECT) || !field_require_text(part, "type", &name)) {
        return false;
    }
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        if (slice_is(name, texts[i][0])) {
            Slice text = slice_of("");
            bool ok = field_require_text(part, texts[i][1], &text);
            builder_add_text(builder, role, text);
            return ok;
        }
    }
    MediaKind kind;
    const Json *source;
    if (openai_find_media(part->value, &kind, &source)) {
        return builder_add_attachment(builder, role, part, kind, source);
    }
    if (slice_is(name, "input_file")) {
        builder_omit_file(builder, role);
        return true;
    }
    Field type = field_get(part, "type");
    return field_unsupported(&type, "'%.*s' is not supported", SLICE_ARGS(name));
}

static bool read_content(ChatBuilder *builder, const Field *content, Role role) {
    if (json_is(content->value, JSON_STRING)) {
        builder_add_text(builder, role, content->value->text);
        return true;
    }
    bool ok = json_is(content->value, JSON_ARRAY) ||
              field_mismatch(content, "a string or an array of parts");
    for (size_t i = 0; ok && i < field_count(content); i++) {
        Field part = field_item(content, i);
        ok = read_part(builder, &part, role);
    }
    return ok;
}

static bool read_message(Reading *reading, const Field *item) {
    static const struct {
        const char *name;
        Role role;
    } roles[] = {{"system", ROLE_SYSTEM},
                 {"developer", ROLE_SYSTEM},
                 {"user", ROLE_USER},
                 {"assistant", ROLE_ASSISTANT}};
    Field role = field_get(item, "role");
    Field content = field_get(item, "content");
    builder_end_message(&reading->builder);
    for (size_t i = 0; i < COUNT_OF(roles); i++) {
        if (json_is_text(role.value, roles[i].name)) {
            return read_content(&reading->builder, &content, roles[i].role);
        }
    }
    return field_invalid(&role, "must be system, developer, user or assistant");
}

// Thinking from another server may have only a summary, or only text that is encrypted.
static bool read_reasoning(Reading *reading, const Field *item) {
    Field parts = field_get(item, "content");
    if (field_count(&parts) == 0) {
        parts = field_get(item, "summary");
    }
    if (!field_allow(&parts, JSON_ARRAY)) {
        return false;
    }
    for (size_t i = 0; i < field_count(&parts); i++) {
        Field part = field_item(&parts, i);
        Slice text;
        if (!field_require_text(&part, "text", &text)) {
            return false;
        }
        builder_add_reasoning(&reading->builder, text);
    }
    return true;
}

static bool add_call(Reading *reading, const Field *item, const Json *arguments) {
    PastCall call = {.arguments = arguments};
    Slice group = {0};
    if (!field_require_text(item, "call_id", &call.id) ||
        !field_require_text(item, "name", &call.name) ||
        !field_read_text(item, "namespace", &group)) {
        return false;
    }
    call.name = toolset_function_name(reading->tools, group, call.name);
    builder_add_call(&reading->builder, call);
    return true;
}

static bool read_function_call(Reading *reading, const Field *item) {
    return add_call(reading, item, field_get(item, "arguments").value);
}

static bool read_custom_call(Reading *reading, const Field *item) {
    Arena *arena = reading->builder.arena;
    Error *error = &item->failure->error;
    Json *arguments = arena_alloc(arena, sizeof *arguments, error);
    Slice text;
    if (!arguments || !field_require_text(item, "input", &text)) {
        return false;
    }
    *arguments = (Json){.type = JSON_OBJECT};
    return json_set_string(arena, arguments, CUSTOM_TOOL_PARAMETER, text, error) &&
           add_call(reading, item, arguments);
}

static bool read_output(Reading *reading, const Field *item) {
    Field output = field_get(item, "output");
    Slice id;
    if (!field_require_text(item, "call_id", &id)) {
        return false;
    }
    builder_add_result(&reading->builder, id);
    return read_content(&reading->builder, &output, ROLE_TOOL);
}

static bool read_search_call(Reading *reading, const Field *item) {
    PastCall call = {.name = slice_of(SEARCH_TOOL_NAME),
                     .arguments = field_get(item, "arguments").value};
    bool ok = field_read_text(item, "call_id", &call.id);
    builder_add_call(&reading->builder, call);
    return ok;
}

static bool read_additional_tools(Reading *reading, const Field *item) {
    Field list = field_get(item, "tools");
    return toolset_read(reading->tools, &list);
}

// The tools that were found join the others, and the result names those that are new.
static bool read_search_output(Reading *reading, const Field *item) {
    size_t known = reading->tools->count;
    Slice id = {0};
    if (!field_read_text(item, "call_id", &id) || !read_additional_tools(reading, item)) {
        return false;
    }
    builder_add_result(&reading->builder, id);
    const char *heading = reading->tools->count > known ? "New tools:" : "No new tools.";
    builder_add_text(&reading->builder, ROLE_TOOL, slice_of(heading));
    for (size_t i = known; i < reading->tools->count; i++) {
        builder_add_text(&reading->builder, ROLE_TOOL, reading->tools->items[i].function.name);
    }
    return true;
}

static bool refuse_reference(Reading *reading, const Field *item) {
    (void)reading;
    return field_unsupported(item, "refers to a stored item, and this server stores none; send "
                                   "the item itself, as clients do with store set to false");
}

static const struct {
    const char *type;
    bool (*read)(Reading *reading, const Field *item);
} readers[] = {
    {"message", read_message},
    {"reasoning", read_reasoning},
    {"function_call", read_function_call},
    {"function_call_output", read_output},
    {"custom_tool_call", read_custom_call},
    {"custom_tool_call_output", read_output},
    {"tool_search_call", read_search_call},
    {"tool_search_output", read_search_output},
    {"additional_tools", read_additional_tools},
    {"item_reference", refuse_reference},
};

// A conversation that began at OpenAI may hold the work of its own tools.
static bool is_hosted(Slice type) {
    return slice_ends_with(type, "_call") || slice_ends_with(type, "_call_output") ||
           slice_starts_with(type, "mcp_");
}

static bool read_item(Reading *reading, const Field *item) {
    bool has_only_id = json_get(item->value, "id") && !json_get(item->value, "role");
    Slice name = slice_of(has_only_id ? "item_reference" : "message");
    if (!field_expect(item, JSON_OBJECT) || !field_read_text(item, "type", &name)) {
        return false;
    }
    for (size_t i = 0; i < COUNT_OF(readers); i++) {
        if (slice_is(name, readers[i].type)) {
            return readers[i].read(reading, item);
        }
    }
    Field type = field_get(item, "type");
    return is_hosted(name) || field_unsupported(&type, "'%.*s' is not supported", SLICE_ARGS(name));
}

static bool read_items(Reading *reading, const Field *body) {
    Field items = field_get(body, "input");
    Slice instructions = {0};
    if (!field_read_text(body, "instructions", &instructions)) {
        return false;
    }
    if (instructions.length > 0) {
        builder_add_text(&reading->builder, ROLE_SYSTEM, instructions);
    }
    if (json_is(items.value, JSON_STRING)) {
        return read_content(&reading->builder, &items, ROLE_USER);
    }
    bool ok =
        json_is(items.value, JSON_ARRAY) || field_mismatch(&items, "a string or an array of items");
    for (size_t i = 0; ok && i < field_count(&items); i++) {
        Field item = field_item(&items, i);
        reading->builder.attacher.is_newest = i + 1 == field_count(&items);
        ok = read_item(reading, &item);
    }
    return ok;
}

bool responses_read_input(Call *call, Toolset *tools, ChatRequest *chat) {
    const Field *body = &call->body;
    Field list = field_get(body, "tools");
    Reading reading = {builder_begin(call), tools};
    bool ok = toolset_read(tools, &list) && read_items(&reading, body) &&
              toolset_offer(tools, body, &reading.builder, chat) &&
              builder_finish(&reading.builder, chat, &call->failure.error);
    builder_free(&reading.builder);
    Field items = field_get(body, "input");
    return ok && (chat->message_count > 0 || field_invalid(&items, "must hold a message"));
}
