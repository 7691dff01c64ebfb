#include "server/responses_items.h"

#include <inttypes.h>
#include <stdio.h>

#include "server/sse.h"

typedef enum {
    ITEM_REASONING,
    ITEM_MESSAGE,
    ITEM_FUNCTION_CALL,
    ITEM_CUSTOM_CALL,
    ITEM_SEARCH_CALL,
} ItemKind;

typedef struct {
    const char *type;
    const char *id_prefix;
    const char *key;       // Of its text.
    const char *part_type; // If its text stands in a content part.
    const char *delta;     // The events that carry its text, if there are any.
    const char *done;
} ItemShape;

static const ItemShape shapes[] = {
    [ITEM_REASONING] = {"reasoning", "rs", "text", "reasoning_text",
                        "response.reasoning_text.delta", "response.reasoning_text.done"},
    [ITEM_MESSAGE] = {"message", "msg", "text", "output_text", "response.output_text.delta",
                      "response.output_text.done"},
    [ITEM_FUNCTION_CALL] = {"function_call", "fc", "arguments", NULL,
                            "response.function_call_arguments.delta",
                            "response.function_call_arguments.done"},
    [ITEM_CUSTOM_CALL] = {"custom_tool_call", "ctc", "input", NULL,
                          "response.custom_tool_call_input.delta",
                          "response.custom_tool_call_input.done"},
    [ITEM_SEARCH_CALL] = {"tool_search_call", "ts", "arguments", NULL, NULL, NULL},
};

typedef struct {
    ItemKind kind;
    size_t index;
    const char *status; // NULL while it is open.
    size_t start;       // Of its text, in the output's.
    size_t length;
    // A call has these.
    char call_id[32];
    Slice name;
    Slice group;
} Item;

OutputItems output_items_begin(Call *call, const Toolset *tools) {
    Buffer empty = {.budget = call->arena->budget};
    return (OutputItems){call, *tools, empty, empty, {.arguments = empty}};
}

void output_items_free(OutputItems *output) {
    buffer_free(&output->items);
    buffer_free(&output->text);
    buffer_free(&output->custom.arguments);
}

static size_t item_count(const OutputItems *output) {
    return output->items.length / sizeof(Item);
}

static Slice text_of(const OutputItems *output, const Item *item) {
    return (Slice){buffer_slice(&output->text).bytes + item->start, item->length};
}

static void write_id(JsonWriter *json, const char *key, const Call *call, const Item *item) {
    char id[64];
    snprintf(id, sizeof id, "%s_%016" PRIx64 "%016" PRIx64, shapes[item->kind].id_prefix,
             call->id[0], call->id[1] + item->index);
    json_write_text(json, key, id);
}

static void write_empty_array(JsonWriter *json, const char *key) {
    json_begin_array(json, key);
    json_end_array(json);
}

static void write_part(JsonWriter *json, const char *key, const OutputItems *output,
                       const Item *item) {
    json_begin_object(json, key);
    json_write_text(json, "type", shapes[item->kind].part_type);
    json_write_slice(json, "text", text_of(output, item));
    if (item->kind == ITEM_MESSAGE) {
        write_empty_array(json, "annotations");
        write_empty_array(json, "logprobs");
    }
    json_end_object(json);
}

static void write_content(JsonWriter *json, const OutputItems *output, const Item *item) {
    if (item->kind == ITEM_MESSAGE) {
        json_write_text(json, "role", "assistant");
    } else {
        write_empty_array(json, "summary");
    }
    json_begin_array(json, "content");
    if (item->length > 0) {
        write_part(json, NULL, output, item);
    }
    json_end_array(json);
}

// Unlike a function's, they are an object. It is empty until they are whole.
static void write_search_arguments(JsonWriter *json, const OutputItems *output, const Item *item) {
    Error error;
    const Json *parsed =
        json_parse(output->call->arena, text_of(output, item), (JsonOptions){0}, &error);
    json->out->failed |= !parsed && error.code == ERROR_MEMORY;
    json_write_tree(json, "arguments", parsed ? parsed : &(Json){.type = JSON_OBJECT});
}

static void write_call(JsonWriter *json, const OutputItems *output, const Item *item) {
    json_write_text(json, "call_id", item->call_id);
    if (item->kind == ITEM_SEARCH_CALL) {
        json_write_text(json, "execution", "client");
        write_search_arguments(json, output, item);
        return;
    }
    json_write_slice(json, "name", item->name);
    if (item->group.length > 0) {
        json_write_slice(json, "namespace", item->group);
    }
    json_write_slice(json, shapes[item->kind].key, text_of(output, item));
}

static void write_item(JsonWriter *json, const char *key, const OutputItems *output,
                       const Item *item, const char *status_if_open) {
    json_begin_object(json, key);
    write_id(json, "id", output->call, item);
    json_write_text(json, "type", shapes[item->kind].type);
    json_write_text(json, "status", item->status ? item->status : status_if_open);
    if (shapes[item->kind].part_type) {
        write_content(json, output, item);
    } else {
        write_call(json, output, item);
    }
    json_end_object(json);
}

void output_items_write(const OutputItems *output, JsonWriter *json) {
    json_begin_array(json, "output");
    for (size_t i = 0; i < item_count(output); i++) {
        write_item(json, NULL, output, (const Item *)output->items.bytes + i, "incomplete");
    }
    json_end_array(json);
}

JsonWriter responses_begin_event(Call *call, const char *type, Buffer *out) {
    JsonWriter json = sse_begin_event(out, type);
    json_write_text(&json, "type", type);
    json_write_int(&json, "sequence_number", (int64_t)call->position.events++);
    return json;
}

static void send_item(const OutputItems *output, const Item *item, const char *type, Buffer *out) {
    if (!out) {
        return;
    }
    JsonWriter json = responses_begin_event(output->call, type, out);
    json_write_int(&json, "output_index", (int64_t)item->index);
    write_item(&json, "item", output, item, "in_progress");
    sse_end_object(&json);
}

static JsonWriter begin_inner_event(Call *call, const Item *item, const char *type, Buffer *out) {
    JsonWriter json = responses_begin_event(call, type, out);
    write_id(&json, "item_id", call, item);
    json_write_int(&json, "output_index", (int64_t)item->index);
    if (shapes[item->kind].part_type) {
        json_write_int(&json, "content_index", 0);
    }
    return json;
}

static void send_part(const OutputItems *output, const Item *item, const char *type, Buffer *out) {
    if (!out || !shapes[item->kind].part_type) {
        return;
    }
    JsonWriter json = begin_inner_event(output->call, item, type, out);
    write_part(&json, "part", output, item);
    sse_end_object(&json);
}

static void send_text(const OutputItems *output, const Item *item, const char *type,
                      const char *key, Slice text, Buffer *out) {
    if (!out || !type) {
        return;
    }
    JsonWriter json = begin_inner_event(output->call, item, type, out);
    json_write_slice(&json, key, text);
    if (item->kind == ITEM_MESSAGE) {
        write_empty_array(&json, "logprobs");
    }
    sse_end_object(&json);
}

// NULL if there is none.
static Item *open_item(const OutputItems *output) {
    size_t count = item_count(output);
    Item *last = count > 0 ? (Item *)output->items.bytes + count - 1 : NULL;
    return last && !last->status ? last : NULL;
}

// Gives the item what was appended to the output's text. An empty delta is a keep-alive.
static void send_delta(const OutputItems *output, Item *item, Buffer *out) {
    size_t sent = item->length;
    item->length = output->text.length - item->start;
    Slice delta = {text_of(output, item).bytes + sent, item->length - sent};
    send_text(output, item, shapes[item->kind].delta, "delta", delta, out);
}

static void close_item(OutputItems *output, const char *status, Buffer *out) {
    Item *item = open_item(output);
    if (!item) {
        return;
    }
    if (item->kind == ITEM_CUSTOM_CALL) {
        custom_input_end(&output->custom, output->call->arena, &output->text);
        send_delta(output, item, out);
    }
    item->status = status;
    const ItemShape *shape = &shapes[item->kind];
    send_text(output, item, shape->done, shape->key, text_of(output, item), out);
    send_part(output, item, "response.content_part.done", out);
    send_item(output, item, "response.output_item.done", out);
}

static void start_item(OutputItems *output, Item item, Buffer *out) {
    close_item(output, "completed", out);
    item.index = item_count(output);
    item.start = output->text.length;
    buffer_append(&output->items, &item, sizeof item);
    send_item(output, &item, "response.output_item.added", out);
    send_part(output, &item, "response.content_part.added", out);
}

static bool start_call(OutputItems *output, const ReplyCall *call, Buffer *out) {
    static const ItemKind kinds[] = {
        [TOOL_FUNCTION] = ITEM_FUNCTION_CALL,
        [TOOL_CUSTOM] = ITEM_CUSTOM_CALL,
        [TOOL_SEARCH] = ITEM_SEARCH_CALL,
    };
    const DeclaredTool *tool = toolset_find_function(&output->tools, call->name);
    Item item = {.kind = ITEM_FUNCTION_CALL, .name = call->name};
    if (tool) {
        item = (Item){.kind = kinds[tool->kind], .name = tool->name, .group = tool->group};
    } else {
        Error error;
        item.name.bytes =
            arena_copy(output->call->arena, item.name.bytes, item.name.length, &error);
        if (!item.name.bytes) {
            return false;
        }
    }
    snprintf(item.call_id, sizeof item.call_id, "call_%s", call->id);
    start_item(output, item, out);
    return true;
}

static void extend_item(OutputItems *output, Slice text, Buffer *out) {
    Item *item = open_item(output);
    if (!item) {
        return; // There was no memory for it.
    }
    if (item->kind == ITEM_CUSTOM_CALL) {
        custom_input_add(&output->custom, text, &output->text);
    } else {
        buffer_append(&output->text, text.bytes, text.length);
    }
    send_delta(output, item, out);
}

// A call stays open until what follows shows whether it was cut short.
bool output_items_add(OutputItems *output, const ReplyEvent *event, Buffer *out) {
    bool is_text = event->kind == REPLY_TEXT || event->kind == REPLY_REASONING;
    if (is_text && event->text.length > 0) {
        ItemKind kind = event->kind == REPLY_TEXT ? ITEM_MESSAGE : ITEM_REASONING;
        const Item *open = open_item(output);
        if (!open || open->kind != kind) {
            start_item(output, (Item){.kind = kind}, out);
        }
        extend_item(output, event->text, out);
    } else if (event->kind == REPLY_CALL_START && !start_call(output, &event->call, out)) {
        return false;
    } else if (event->kind == REPLY_CALL_ARGUMENTS) {
        extend_item(output, event->text, out);
    } else if (event->kind == REPLY_FINISH) {
        close_item(output, event->finish == FINISH_LENGTH ? "incomplete" : "completed", out);
    }
    return !output->items.failed && !output->text.failed;
}
