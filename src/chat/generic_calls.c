#include "chat/generic_calls.h"

#include "base/json_writer.h"
#include "chat/json_edit.h"

static void write_string(Buffer *out, Slice text) {
    json_write_slice(&(JsonWriter){.out = out}, NULL, json_string(text).text);
}

// With a space after each comma and colon, as models write it.
static void write_spaced(Buffer *out, const Json *value) {
    bool is_object = value->type == JSON_OBJECT;
    if (!is_object && value->type != JSON_ARRAY) {
        json_write_tree(&(JsonWriter){.out = out}, NULL, value);
        return;
    }
    buffer_append_byte(out, is_object ? '{' : '[');
    for (size_t i = 0; i < value->count; i++) {
        buffer_append_text(out, i > 0 ? ", " : "");
        if (is_object) {
            write_string(out, value->members[i].key);
            buffer_append_text(out, ": ");
        }
        write_spaced(out, is_object ? &value->members[i].value : &value->items[i]);
    }
    buffer_append_byte(out, is_object ? '}' : ']');
}

void generic_calls_write_tools(const Tool *tools, size_t count, Buffer *out) {
    buffer_append_text(out, "You can call these tools:\n");
    for (const Tool *tool = tools; tool < tools + count; tool++) {
        buffer_append_text(out, "{\"name\": ");
        write_string(out, tool->name);
        buffer_append_text(out, ", \"description\": ");
        write_string(out, tool->description);
        buffer_append_text(out, ", \"parameters\": ");
        write_spaced(out, tool->parameters ? tool->parameters : &(Json){.type = JSON_OBJECT});
        buffer_append_text(out, "}\n");
    }
    buffer_append_text(out, "\nWrite each call like this, and then end your reply:\n"
                            "<tool_call>\n"
                            "{\"name\": \"the tool's name\", \"arguments\": {\"key\": \"value\"}}\n"
                            "</tool_call>\n"
                            "Its result will come in <tool_response> tags.");
}

bool generic_calls_write_message(const Message *message, Arena *arena, Buffer *out, Error *error) {
    bool is_result = message->role == ROLE_TOOL;
    buffer_append_text(out, is_result ? "<tool_response>\n" : "");
    buffer_append(out, message->content.bytes, message->content.length);
    buffer_append_text(out, is_result ? "\n</tool_response>" : "");
    for (size_t i = 0; i < message->call_count; i++) {
        Json arguments;
        if (!past_call_arguments(&message->calls[i], arena, &arguments, error)) {
            return false;
        }
        buffer_append_text(out, out->length > 0 ? "\n" : "");
        buffer_append_text(out, "<tool_call>\n{\"name\": ");
        write_string(out, message->calls[i].name);
        buffer_append_text(out, ", \"arguments\": ");
        write_spaced(out, &arguments);
        buffer_append_text(out, "}\n</tool_call>");
    }
    return true;
}
