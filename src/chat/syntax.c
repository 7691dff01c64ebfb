#include "chat/syntax.h"

Markers call_markers(CallSyntax syntax) {
    switch (syntax) {
    case CALLS_GEMMA:
        return (Markers){"<|tool_call>", "<tool_call|>"};
    case CALLS_LLAMA:
        return (Markers){"", ""};
    default:
        return (Markers){"<tool_call>", "</tool_call>"};
    }
}

Markers thought_markers(ThoughtSyntax syntax) {
    static const Markers markers[] = {[THOUGHTS_NONE] = {"", ""},
                                      [THOUGHTS_TAGS] = {"<think>", "</think>"},
                                      [THOUGHTS_CHANNEL] = {"<|channel>", "<channel|>"}};
    return markers[syntax];
}

static bool is_either(Slice token, Markers markers) {
    return slice_is(token, markers.open) || slice_is(token, markers.close);
}

bool syntax_reads_control(const ReplySyntax *syntax, Slice token) {
    bool is_of_calls = is_either(token, call_markers(syntax->calls)) ||
                       (syntax->calls == CALLS_GEMMA && slice_is(token, GEMMA_QUOTE));
    return (is_of_calls && syntax->tool_count > 0) ||
           is_either(token, thought_markers(syntax->thoughts));
}

const Tool *tool_find(const Tool *tools, size_t count, Slice name) {
    for (size_t i = 0; i < count; i++) {
        if (slice_equal(tools[i].name, name)) {
            return &tools[i];
        }
    }
    return NULL;
}
