#include "server/anthropic_content.h"

#include <stdio.h>

#include "base/utf8.h"
#include "server/history.h"

// Claude Code begins its system prompt with this line. Its value varies, and would void the cache.
#define BILLING_HEADER "x-anthropic-billing-header:"
// It also puts these after results. As a new question, one would make templates drop the thinking
// before it, and so change the prompt far back.
#define REMINDER "<system-reminder>"

static bool read_content(History *history, const Field *content, Role role);

// Tools of other types run at Anthropic, or have schemas that only its models know.
static bool read_tool(History *history, const Field *field) {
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
    history_add_tool(history, tool);
    return true;
}

static void add_text(History *history, Role role, Slice text) {
    if (role == ROLE_SYSTEM && slice_starts_with(text, BILLING_HEADER)) {
        const char *end = text.bytes + text.length;
        const char *newline = memchr(text.bytes, '\n', text.length);
        const char *rest = newline ? newline + strspn(newline, "\n") : end;
        text = (Slice){rest, (size_t)(end - rest)};
    }
    if (role == ROLE_USER && history->role == ROLE_TOOL && slice_starts_with(text, REMINDER)) {
        role = ROLE_TOOL;
    }
    if (role != ROLE_SYSTEM || text.length > 0) {
        history_add_text(history, role, text);
    }
}

static bool read_text(History *history, const Field *block, Role role) {
    Slice text;
    if (!field_require_text(block, "text", &text)) {
        return false;
    }
    add_text(history, role, text);
    return true;
}

static bool read_image(History *history, const Field *block, Role role) {
    (void)block;
    history_add_omission(history, role, "image");
    return true;
}

static bool add_member(History *history, const Field *object, const char *key, Role role) {
    Slice text = slice_of("");
    bool ok = field_read_text(object, key, &text);
    history_add_text(history, role, text);
    return ok;
}

static bool read_document(History *history, const Field *block, Role role) {
    Field source = field_get(block, "source");
    Field content = field_get(&source, "content");
    if (!field_expect(&source, JSON_OBJECT) || !add_member(history, block, "title", role) ||
        !add_member(history, block, "context", role)) {
        return false;
    }
    if (json_is_text(json_get(source.value, "type"), "text")) {
        return add_member(history, &source, "data", role);
    }
    if (content.value) {
        return read_content(history, &content, role);
    }
    history_add_omission(history, role, "file");
    return true;
}

static bool read_search_result(History *history, const Field *block, Role role) {
    Field content = field_get(block, "content");
    return add_member(history, block, "title", role) &&
           add_member(history, block, "source", role) && read_content(history, &content, role);
}

static bool read_thinking(History *history, const Field *block, Role role) {
    (void)role;
    Slice text;
    if (!field_require_text(block, "thinking", &text)) {
        return false;
    }
    history_add_reasoning(history, text);
    return true;
}

static bool read_tool_use(History *history, const Field *block, Role role) {
    (void)role;
    PastCall call = {.arguments = field_get(block, "input").value};
    if (!field_require_text(block, "id", &call.id) ||
        !field_require_text(block, "name", &call.name)) {
        return false;
    }
    history_add_call(history, call);
    return true;
}

static bool read_tool_result(History *history, const Field *block, Role role) {
    (void)role;
    Field content = field_get(block, "content");
    Slice id;
    bool is_error = false;
    if (!field_require_text(block, "tool_use_id", &id) ||
        !field_read_bool(block, "is_error", &is_error)) {
        return false;
    }
    history_add_result(history, id);
    if (is_error) {
        history_add_text(history, ROLE_TOOL, slice_of("Error:"));
    }
    return !content.value || read_content(history, &content, ROLE_TOOL);
}

static bool note_tool(History *history, Role role, const Field *tool, const char *key,
                      const char *state) {
    Slice name = slice_of("");
    if (!field_read_text(tool, key, &name)) {
        return false;
    }
    char note[256];
    snprintf(note, sizeof note, "The tool %.*s is %s.", SLICE_ARGS(name), state);
    history_add_text(history, role, (Slice){note, utf8_valid_length(slice_of(note))});
    return true;
}

// A deferred tool is declared to the model like any other, so finding one needs only a note.
static bool read_tool_reference(History *history, const Field *block, Role role) {
    return note_tool(history, role, block, "tool_name", "available");
}

static bool read_tool_addition(History *history, const Field *block, Role role) {
    Field tool = field_get(block, "tool");
    Field definition = field_get(&tool, "definition");
    return (!definition.value || read_tool(history, &definition)) &&
           note_tool(history, role, definition.value ? &definition : &tool, "name", "available");
}

static bool read_tool_removal(History *history, const Field *block, Role role) {
    Field tool = field_get(block, "tool");
    return note_tool(history, role, &tool, "name", "no longer available");
}

typedef struct {
    const char *type;
    bool (*read)(History *history, const Field *block, Role role);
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

static bool read_block(History *history, const Field *block, Role role) {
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
        return reader->read(history, block, role);
    }
    return is_hosted(name) || field_unsupported(&type, "'%.*s' is not supported", SLICE_ARGS(name));
}

static bool read_content(History *history, const Field *content, Role role) {
    if (json_is(content->value, JSON_STRING)) {
        add_text(history, role, content->value->text);
        return true;
    }
    if (!json_is(content->value, JSON_ARRAY)) {
        return field_mismatch(content, "a string or an array of blocks");
    }
    for (size_t i = 0; i < field_count(content); i++) {
        Field block = field_item(content, i);
        if (!read_block(history, &block, role)) {
            return false;
        }
    }
    return true;
}

static bool read_message(History *history, const Field *message) {
    Slice name;
    if (!field_expect(message, JSON_OBJECT) || !field_require_text(message, "role", &name)) {
        return false;
    }
    Field content = field_get(message, "content");
    history_end_message(history);
    for (Role role = ROLE_SYSTEM; role <= ROLE_ASSISTANT; role++) {
        if (slice_is(name, role_names[role])) {
            return read_content(history, &content, role);
        }
    }
    Field role = field_get(message, "role");
    return field_invalid(&role, "must be user, assistant or system, not '%.*s'", SLICE_ARGS(name));
}

static bool read_each(History *history, const Field *array,
                      bool (*read)(History *history, const Field *item)) {
    for (size_t i = 0; i < field_count(array); i++) {
        Field item = field_item(array, i);
        if (!read(history, &item)) {
            return false;
        }
    }
    return true;
}

bool anthropic_read_content(Call *call, ChatRequest *chat) {
    Field tools = field_get(&call->body, "tools");
    Field system = field_get(&call->body, "system");
    Field messages = field_get(&call->body, "messages");
    History history = history_begin(call->arena);
    bool ok = field_allow(&tools, JSON_ARRAY) && read_each(&history, &tools, read_tool) &&
              (!system.value || read_content(&history, &system, ROLE_SYSTEM)) &&
              field_expect(&messages, JSON_ARRAY) && read_each(&history, &messages, read_message) &&
              history_finish(&history, chat, &call->failure.error);
    history_free(&history);
    bool is_empty = field_count(&messages) == 0 || chat->message_count == 0;
    return ok && (!is_empty || field_invalid(&messages, "must not be empty"));
}
