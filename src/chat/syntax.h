// The ways in which models write their thinking and their tool calls.
#pragma once

#include "chat/chat_request.h"

typedef enum {
    CALLS_GENERIC, // The template has no known syntax, so the prompt teaches the next one.
    CALLS_JSON,    // <tool_call>{"name": NAME, "arguments": {…}}</tool_call>
    CALLS_XML,     // <tool_call><function=NAME><parameter=KEY>VALUE</parameter>…
    CALLS_GEMMA,   // <|tool_call>call:NAME{KEY:<|"|>VALUE<|"|>}<tool_call|>
    CALLS_LLAMA,   // {"name": NAME, "parameters": {…}}
} CallSyntax;

typedef enum {
    THOUGHTS_NONE,
    THOUGHTS_TAGS,    // <think>…</think>
    THOUGHTS_CHANNEL, // <|channel>thought…<channel|>
} ThoughtSyntax;

#define GEMMA_QUOTE "<|\"|>"

typedef struct {
    const char *open; // Both are empty where a syntax has none.
    const char *close;
} Markers;

// How to read one reply.
typedef struct {
    CallSyntax calls;
    ThoughtSyntax thoughts;
    bool starts_in_thought; // The prompt has opened it.
    const Tool *tools;      // Without any, what looks like a call is text.
    size_t tool_count;
    bool single_call; // The reply ends with its first call.
} ReplySyntax;

Markers call_markers(CallSyntax syntax);
Markers thought_markers(ThoughtSyntax syntax);
// Whether a control token's text must reach the parser.
bool syntax_reads_control(const ReplySyntax *syntax, Slice token);
// NULL if there is none of that name.
const Tool *tool_find(const Tool *tools, size_t count, Slice name);
