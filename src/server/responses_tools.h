// The tools of a Responses request. The model knows each of them as a function.
#pragma once

#include "server/chat_builder.h"
#include "server/fields.h"

#define CUSTOM_TOOL_PARAMETER "input"
#define SEARCH_TOOL_NAME "tool_search"

typedef enum {
    TOOL_FUNCTION,
    TOOL_CUSTOM, // It takes free text, which is its function's one parameter.
    TOOL_SEARCH, // The client's search for more tools.
} ToolKind;

typedef struct {
    ToolKind kind;
    Slice group; // Its namespace, which may be empty.
    Slice name;
    Tool function; // It has the same name, or "GROUP__NAME" if an earlier tool took that.
} DeclaredTool;

typedef struct ToolIndex ToolIndex;

// Start one as `Toolset tools = {.arena = arena}`.
typedef struct {
    Arena *arena;
    DeclaredTool *items;
    size_t count;
    size_t capacity;
    ToolIndex *index; // NULL while there is no tool.
} Toolset;

// Adds an array of tools, which may be absent. Those that run at OpenAI are skipped.
bool toolset_read(Toolset *tools, const Field *list);
// Reads "tool_choice", and gives the builder the tools that it allows.
bool toolset_offer(const Toolset *tools, const Field *body, ChatBuilder *builder,
                   ChatRequest *chat);

// The name by which the model knows a client's tool.
Slice toolset_function_name(const Toolset *tools, Slice group, Slice name);
// NULL if the model made the name up.
const DeclaredTool *toolset_find_function(const Toolset *tools, Slice name);
