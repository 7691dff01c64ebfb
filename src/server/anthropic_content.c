#include "server/anthropic_content.h"

#include <stdio.h>

#include "base/utf8.h"
#include "server/chat_builder.h"

// Claude Code puts these after results. As a new question, one would make templates drop the
// thinking before it, and so change the prompt far back.
#define REMINDER "<system-reminder>"

static bool read_content(ChatBuilder *builder, const Field *content, Role role);

// Tools of other types run at Anthropic, or have schemas that only its models know.
static bool read_tool(ChatBuilder *builder, const Field *field) {
    Slice type = slice_of("custom");
    if (!field_expect(field, JSON_OBJECT) || !field_read_text(field, "type", &type)) {
        return false;
    }
    if (!slice_is(type, "custom")) {
        return true;
    }
    Field schema = field_get(field, "input_schema");
    Tool tool = {.parameters = schema.value};
    if (!field_require_text(field, "name", &tool.name) ||
        !field_read_text(field, "description", &tool.description) ||
        !field_allow(&schema, JSON_OBJECT) || !field_read_bool(field, "strict", &tool.strict)) {
        return false;
    }
    builder_add_tool(builder, tool);
    return true;
}

static void add_text(ChatBuilder *builder, Role role, Slice text) {
    bool joins_result =
        role == ROLE_USER && builder->role == ROLE_TOOL && slice_starts_with(text, REMINDER);
    if (role != ROLE_SYSTEM || text.length > 0) {
        builder_add_text(builder, joins_result ? ROLE_TOOL : role, text);
    }
}

static bool read_text(ChatBuilder *builder, const Field *block, Role role) {
    Slice text;
    if (!field_require_text(block, "text", &text)) {
        return false;
    }
    add_text(builder, role, text);
    return true;
}

static bool read_image(ChatBuilder *builder, const Field *block, Role role) {
    const Json *source = json_get(block->value, "source");
    const char *key = json_is_text(json_get(source, "type"), "url") ? "url" : "data";
    return builder_add_attachment(builder, role, block, MEDIA_IMAGE, json_get(source, key));
}

static bool add_member(ChatBuilder *builder, const Field *object, const char *key, Role role) {
    Slice text = slice_of("");
    bool ok = field_read_text(object, key, &text);
    builder_add_text(builder, role, text);
    return ok;
}

static bool read_document(ChatBuilder *builder, const Field *block, Role role) {
    Field source = field_get(block, "source");
    Field content = field_get(&source, "content");
    if (!field_expect(&source, JSON_OBJECT) || !add_member(builder, block, "title", role) ||
        !add_member(builder, block, "context", role)) {
        return false;
    }
    if (json_is_text(json_get(source.value, "type"), "text")) {
        return add_member(builder, &source, "data", role);
    }
    if (content.value) {
        return read_content(builder, &content, role);
    }
    builder_omit_file(builder, role);
    return true;
}

static bool read_search_result(ChatBuilder *builder, const Field *block, Role role) {
    Field content = field_get(block, "content");
    return add_member(builder, block, "title", role) &&
           add_member(builder, block, "source", role) && read_content(builder, &content, role);
}

static bool read_thinking(ChatBuilder *builder, const Field *block, Role role) {
    (void)role;
    Slice text;
    if (!field_require_text(block, "thinking", &text)) {
        return false;
    }
    builder_add_reasoning(builder, text);
    return true;
}

static bool read_tool_use(ChatBuilder *builder, const Field *block, Role role) {
    (void)role;
    PastCall call = {.arguments = field_get(block, "input").value};
    if (!field_require_text(block, "id", &call.id) ||
        !field_require_text(block, "name", &call.name)) {
        return false;
    }
    builder_add_call(builder, call);
    return true;
}

static bool read_tool_result(ChatBuilder *builder, const Field *block, Role role) {
    (void)role;
    Field content = field_get(block, "content");
    Slice id;
    bool is_error = false;
    if (!field_require_text(block, "tool_use_id", &id) ||
        !field_read_bool(block, "is_error", &is_error)) {
        return false;
    }
    builder_add_result(builder, id);
    if (is_error) {
        builder_add_text(builder, ROLE_TOOL, slice_of("Error:"));
    }
    return !content.value || read_content(builder, &content, ROLE_TOOL);
}

static bool note_tool(ChatBuilder *builder, Role role, const Field *tool, const char *key,
                      const char *state) {
    Slice name = slice_of("");
    if (!field_read_text(tool, key, &name)) {
        return false;
    }
    char note[256];
    snprintf(note, sizeof note, "The tool %.*s is %s.", SLICE_ARGS(name), state);
    builder_add_text(builder, role, (Slice){note, utf8_valid_length(slice_of(note))});
    return true;
}

// A deferred tool is declared to the model like any other, so finding one needs only a note.
static bool read_tool_reference(ChatBuilder *builder, const Field *block, Role role) {
    return note_tool(builder, role, block, "tool_name", "available");
}

static bool read_tool_addition(ChatBuilder *builder, const Field *block, Role role) {
    Field tool = field_get(block, "tool");
    Field definition = field_get(&tool, "definition");
    return (!definition.value || read_tool(builder, &definition)) &&
           note_tool(builder, role, definition.value ? &definition : &tool, "name", "available");
}

static bool read_tool_removal(ChatBuilder *builder, const Field *block, Role role) {
    Field tool = field_get(block, "tool");
    return note_tool(builder, role, &tool, "name", "no longer available");
}

typedef struct {
    const char *type;
    bool (*read)(ChatBuilder *builder, const Field *block, Role role);
    const char *sender; // The only role whose messages may hold it, if there is one.
} BlockReader;

static const BlockReader readers[] = {
    {"text", .read = read_text},
    {"image", .read = read_image},
    {"document", .read = read_document},
    {"search_result", .read = read_search_result},
    {"thinking", read_thinking, "assistant"},
    {"tool_use", read_tool_use, "assistant"},
    {"tool_result", read_tool_result, "user"},
    {"tool_reference", .read = read_tool_reference},
    {"tool_addition", .read = read_tool_addition},
    {"tool_removal", .read = read_tool_removal},
};

static const char *const role_names[] = {
    [ROLE_SYSTEM] = "system",
    [ROLE_USER] = "user",
    [ROLE_ASSISTANT] = "assistant",
    [ROLE_TOOL] = "tool",
};

// A conversation that began at Anthropic may hold these. Only its servers can read them.
static bool is_hosted(Slice type) {
    return slice_is(type, "redacted_thinking") || slice_ends_with(type, "_tool_use") ||
           slice_ends_with(type, "_tool_result");
}

static bool read_block(ChatBuilder *builder, const Field *block, Role role) {
    Slice name;
    if (!field_expect(block, JSON_OBJECT) || !field_require_text(block, "type", &name)) {
        return false;
    }
    Field type = field_get(block, "type");
    for (const BlockReader *reader = readers; reader < readers + COUNT_OF(readers); reader++) {
        if (!slice_is(name, reader->type)) {
            continue;
        }
        if (reader->sender && strcmp(reader->sender, role_names[role]) != 0) {
            return field_invalid(&type, "'%s' belongs in a message of the %s", reader->type,
                                 reader->sender);
        }
        return reader->read(builder, block, role);
    }
    return is_hosted(name) || field_unsupported(&type, "'%.*s' is not supported", SLICE_ARGS(name));
}

static bool read_content(ChatBuilder *builder, const Field *content, Role role) {
    if (json_is(content->value, JSON_STRING)) {
        add_text(builder, role, content->value->text);
        return true;
    }
    if (!json_is(content->value, JSON_ARRAY)) {
        return field_mismatch(content, "a string or an array of blocks");
    }
    for (size_t i = 0; i < field_count(content); i++) {
        Field block = field_item(content, i);
        if (!read_block(builder, &block, role)) {
            return false;
        }
    }
    return true;
}

static bool read_message(ChatBuilder *builder, const Field *message) {
    Slice name;
    if (!field_expect(message, JSON_OBJECT) || !field_require_text(message, "role", &name)) {
        return false;
    }
    Field content = field_get(message, "content");
    builder_end_message(builder);
    builder->attacher.is_newest = message->index + 1 == field_count(message->parent);
    for (Role role = ROLE_SYSTEM; role <= ROLE_ASSISTANT; role++) {
        if (slice_is(name, role_names[role])) {
            return read_content(builder, &content, role);
        }
    }
    Field role = field_get(message, "role");
    return field_invalid(&role, "must be user, assistant or system, not '%.*s'", SLICE_ARGS(name));
}

static bool read_each(ChatBuilder *builder, const Field *array,
                      bool (*read)(ChatBuilder *builder, const Field *item)) {
    for (size_t i = 0; i < field_count(array); i++) {
        Field item = field_item(array, i);
        if (!read(builder, &item)) {
            return false;
        }
    }
    return true;
}

bool anthropic_read_content(Call *call, ChatRequest *chat) {
    Field tools = field_get(&call->body, "tools");
    Field system = field_get(&call->body, "system");
    Field messages = field_get(&call->body, "messages");
    ChatBuilder builder = builder_begin(call);
    bool ok = field_allow(&tools, JSON_ARRAY) && read_each(&builder, &tools, read_tool) &&
              (!system.value || read_content(&builder, &system, ROLE_SYSTEM)) &&
              field_expect(&messages, JSON_ARRAY) && read_each(&builder, &messages, read_message) &&
              builder_finish(&builder, chat, &call->failure.error);
    builder_free(&builder);
    bool is_empty = field_count(&messages) == 0 || chat->message_count == 0;
    return ok && (!is_empty || field_invalid(&messages, "must not be empty"));
}
