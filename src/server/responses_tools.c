#include "server/responses_tools.h"

#include <xxhash.h>

#include "base/checked.h"
#include "base/system.h"
#include "server/custom_input.h"

// Every past call is looked up, and a request may have thousands of both calls and tools.
#define INDEX_SLOTS ((size_t)2 * CHAT_MAX_TOOLS)

// A slot holds a tool's place plus one, or 0.
struct ToolIndex {
    uint64_t seed;
    uint16_t by_name[INDEX_SLOTS];
    uint16_t by_function[INDEX_SLOTS];
};

static size_t first_slot(const ToolIndex *index, Slice group, Slice name) {
    uint64_t hash = XXH3_64bits_withSeed(group.bytes, group.length, index->seed);
    return XXH3_64bits_withSeed(name.bytes, name.length, hash) % INDEX_SLOTS;
}

// These two give the tool's slot, or the empty one where it belongs.
static uint16_t *name_slot(const Toolset *tools, Slice group, Slice name) {
    uint16_t *slots = tools->index->by_name;
    size_t at = first_slot(tools->index, group, name);
    while (slots[at] && !(slice_equal(tools->items[slots[at] - 1].name, name) &&
                          slice_equal(tools->items[slots[at] - 1].group, group))) {
        at = (at + 1) % INDEX_SLOTS;
    }
    return &slots[at];
}

static uint16_t *function_slot(const Toolset *tools, Slice name) {
    uint16_t *slots = tools->index->by_function;
    size_t at = first_slot(tools->index, (Slice){0}, name);
    while (slots[at] && !slice_equal(tools->items[slots[at] - 1].function.name, name)) {
        at = (at + 1) % INDEX_SLOTS;
    }
    return &slots[at];
}

const DeclaredTool *toolset_find_function(const Toolset *tools, Slice name) {
    size_t slot = tools->index ? *function_slot(tools, name) : 0;
    return slot ? &tools->items[slot - 1] : NULL;
}

Slice toolset_function_name(const Toolset *tools, Slice group, Slice name) {
    size_t slot = tools->index ? *name_slot(tools, group, name) : 0;
    return slot ? tools->items[slot - 1].function.name : name;
}

// Makes `*text` itself, the separator and `more`. An empty one needs no separator.
static bool extend(Arena *arena, Slice *text, const char *separator, Slice more, Error *error) {
    if (text->length == 0 || more.length == 0) {
        *text = more.length > 0 ? more : *text;
        return true;
    }
    const char *joined = arena_printf(arena, error, "%s%s%s", text->bytes, separator, more.bytes);
    *text = slice_of(joined ? joined : "");
    return joined != NULL;
}

static bool make_room(Toolset *tools, const Field *field) {
    if (tools->count == CHAT_MAX_TOOLS) {
        return field_invalid(field, "passes the limit of %d tools", CHAT_MAX_TOOLS);
    }
    if (tools->count < tools->capacity) {
        return true;
    }
    size_t capacity = size_max(2 * tools->capacity, 16);
    DeclaredTool *items =
        arena_alloc(tools->arena, capacity * sizeof *items, &field->failure->error);
    if (!items) {
        return false;
    }
    for (size_t i = 0; i < tools->count; i++) {
        items[i] = tools->items[i];
    }
    tools->items = items;
    tools->capacity = capacity;
    return true;
}

static bool make_index(Toolset *tools, Error *error) {
    tools->index = arena_alloc(tools->arena, sizeof *tools->index, error);
    if (tools->index) {
        tools->index->seed = system_entropy();
    }
    return tools->index != NULL;
}

// A search may find a tool again.
static bool add(Toolset *tools, const Field *field, DeclaredTool tool) {
    if (!tools->index && !make_index(tools, &field->failure->error)) {
        return false;
    }
    if (*name_slot(tools, tool.group, tool.name)) {
        return true;
    }
    Slice *name = &tool.function.name;
    *name = tool.name;
    if (*function_slot(tools, *name)) {
        *name = tool.group.length > 0 ? tool.group : slice_of("functions");
        if (!extend(tools->arena, name, "__", tool.name, &field->failure->error)) {
            return false;
        }
    }
    if (*function_slot(tools, *name)) {
        return field_invalid(field, "has the name '%.*s', which is taken", SLICE_ARGS(*name));
    }
    if (!make_room(tools, field)) {
        return false;
    }
    tools->items[tools->count++] = tool;
    *name_slot(tools, tool.group, tool.name) = (uint16_t)tools->count;
    *function_slot(tools, *name) = (uint16_t)tools->count;
    return true;
}

static bool read_parameters(const Field *field, Tool *function) {
    Field parameters = field_get(field, "parameters");
    function->parameters = parameters.value;
    return field_allow(&parameters, JSON_OBJECT) &&
           field_read_bool(field, "strict", &function->strict);
}

// The model is shown the input's grammar, which is not enforced.
static bool read_custom_format(const Field *field, Arena *arena, Tool *function) {
    Error *error = &field->failure->error;
    Field format = field_get(field, "format");
    Slice grammar = {0};
    function->parameters = custom_tool_parameters(arena, error);
    return function->parameters && field_allow(&format, JSON_OBJECT) &&
           field_read_text(&format, "definition", &grammar) &&
           extend(arena, &function->description, "\n\nThe input follows this grammar:\n", grammar,
                  error);
}

// `preface` goes before the tool's description.
static bool read_tool(Toolset *tools, const Field *field, Slice group, Slice preface) {
    Slice type;
    if (!field_expect(field, JSON_OBJECT) || !field_require_text(field, "type", &type)) {
        return false;
    }
    DeclaredTool tool = {.group = group, .function.description = preface};
    bool ok;
    if (slice_is(type, "function")) {
        ok = field_require_text(field, "name", &tool.name);
    } else if (slice_is(type, "custom")) {
        tool.kind = TOOL_CUSTOM;
        ok = field_require_text(field, "name", &tool.name);
    } else {
        tool.kind = TOOL_SEARCH;
        tool.name = slice_of(SEARCH_TOOL_NAME);
        ok = slice_is(type, SEARCH_TOOL_NAME) &&
             json_is_text(json_get(field->value, "execution"), "client");
        if (!ok) {
            return true;
        }
    }
    Tool *function = &tool.function;
    Slice description = {0};
    return ok && field_read_text(field, "description", &description) &&
           extend(tools->arena, &function->description, "\n\n", description,
                  &field->failure->error) &&
           (tool.kind == TOOL_CUSTOM ? read_custom_format(field, tools->arena, function)
                                     : read_parameters(field, function)) &&
           add(tools, field, tool);
}

// The group's description may be long, so only its first tool carries it.
static bool read_group(Toolset *tools, const Field *field) {
    Field members = field_get(field, "tools");
    Slice name;
    Slice preface = {0};
    bool ok = field_require_text(field, "name", &name) &&
              field_read_text(field, "description", &preface) && field_expect(&members, JSON_ARRAY);
    for (size_t i = 0; ok && i < field_count(&members); i++) {
        Field member = field_item(&members, i);
        ok = read_tool(tools, &member, name, i == 0 ? preface : (Slice){0});
    }
    return ok;
}

bool toolset_read(Toolset *tools, const Field *list) {
    bool ok = field_allow(list, JSON_ARRAY);
    for (size_t i = 0; ok && i < field_count(list); i++) {
        Field item = field_item(list, i);
        bool is_group = json_is_text(json_get(item.value, "type"), "namespace");
        ok = is_group ? read_group(tools, &item) : read_tool(tools, &item, (Slice){0}, (Slice){0});
    }
    return ok;
}

static bool read_mode(const Field *mode, ChatRequest *chat) {
    if (json_is_text(mode->value, "none")) {
        chat->tool_choice = TOOL_CHOICE_NONE;
    } else if (json_is_text(mode->value, "required")) {
        chat->tool_choice = TOOL_CHOICE_REQUIRED;
    } else if (mode->value && !json_is_text(mode->value, "auto")) {
        return field_invalid(mode, "must be auto, none or required, or name a tool");
    }
    return true;
}

static bool is_callable(const Field *reference) {
    const Json *type = json_get(reference->value, "type");
    return json_is_text(type, "function") || json_is_text(type, "custom");
}

static const DeclaredTool *read_reference(const Toolset *tools, const Field *reference) {
    Slice name;
    Slice group = {0};
    if (!field_require_text(reference, "name", &name) ||
        !field_read_text(reference, "namespace", &group)) {
        return NULL;
    }
    const DeclaredTool *tool =
        toolset_find_function(tools, toolset_function_name(tools, group, name));
    if (!tool) {
        field_format(reference, ERROR_INVALID, "names '%.*s', which is not among the tools",
                     SLICE_ARGS(name));
    }
    return tool;
}

static bool offer_allowed(const Toolset *tools, const Field *choice, ChatBuilder *builder,
                          ChatRequest *chat) {
    Field mode = field_get(choice, "mode");
    Field list = field_get(choice, "tools");
    if (!read_mode(&mode, chat) || !field_expect(&list, JSON_ARRAY)) {
        return false;
    }
    for (size_t i = 0; i < field_count(&list); i++) {
        Field reference = field_item(&list, i);
        if (!is_callable(&reference)) {
            continue;
        }
        const DeclaredTool *tool = read_reference(tools, &reference);
        if (!tool) {
            return false;
        }
        builder_add_tool(builder, tool->function);
    }
    return true;
}

bool toolset_offer(const Toolset *tools, const Field *body, ChatBuilder *builder,
                   ChatRequest *chat) {
    Field choice = field_get(body, "tool_choice");
    Field type = field_get(&choice, "type");
    if (json_is_text(type.value, "allowed_tools")) {
        return offer_allowed(tools, &choice, builder, chat);
    }
    for (size_t i = 0; i < tools->count; i++) {
        builder_add_tool(builder, tools->items[i].function);
    }
    if (!json_is(choice.value, JSON_OBJECT)) {
        return read_mode(&choice, chat);
    }
    if (!is_callable(&choice)) {
        return field_unsupported(&type, "must be function, custom or allowed_tools");
    }
    const DeclaredTool *tool = read_reference(tools, &choice);
    if (tool) {
        chat->tool_choice = TOOL_CHOICE_NAMED;
        chat->chosen_tool = tool->function.name;
    }
    return tool != NULL;
}
