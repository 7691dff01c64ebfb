#include "chat/thinking.h"

#include "chat/json_edit.h"
#include "chat/parse/cursor.h"

static ThinkingEffort effort_of(const ChatRequest *chat) {
    ThinkingEffort effort = chat->thinking.effort;
    const Json *variable = json_get(chat->variables, "reasoning_effort");
    if (effort == EFFORT_DEFAULT && json_is(variable, JSON_STRING)) {
        effort_find(variable->text, &effort);
    }
    return effort;
}

ThinkingSwitch thinking_switch(const ChatRequest *chat, bool effort_turns_on) {
    if (chat->thinking.has_budget && chat->thinking.budget == 0) {
        return THINKING_OFF;
    }
    if (chat->thinking.mode != THINKING_DEFAULT) {
        return chat->thinking.mode;
    }
    const Json *variable = json_get(chat->variables, "enable_thinking");
    variable = json_is_set(variable) ? variable : json_get(chat->variables, "thinking");
    if (json_is(variable, JSON_BOOL)) {
        return variable->boolean ? THINKING_ON : THINKING_OFF;
    }
    ThinkingEffort effort = effort_of(chat);
    if (effort == EFFORT_NONE) {
        return THINKING_OFF;
    }
    return effort != EFFORT_DEFAULT && effort_turns_on ? THINKING_ON : THINKING_DEFAULT;
}

// Of two that are equally near, the higher. NULL if the template takes none.
static const char *nearest_effort(const TemplateTraits *traits, int wanted) {
    for (int distance = 0; distance < EFFORT_COUNT; distance++) {
        int above = wanted + distance;
        int below = wanted - distance;
        if (above < EFFORT_COUNT && traits->takes_effort[above]) {
            return effort_name(above);
        }
        if (below > EFFORT_NONE && traits->takes_effort[below]) {
            return effort_name(below);
        }
    }
    return NULL;
}

bool thinking_variables(const TemplateTraits *traits, const ChatRequest *chat, Arena *arena,
                        Json *variables, Error *error) {
    *variables = chat->variables ? *chat->variables : (Json){.type = JSON_OBJECT};
    ThinkingSwitch mode = thinking_switch(chat, traits->thoughts != THOUGHTS_NONE);
    Json thinks = {.type = JSON_BOOL, .boolean = mode == THINKING_ON};
    if (mode != THINKING_DEFAULT &&
        !json_set(arena, variables, "enable_thinking", &thinks, error)) {
        return false;
    }
    if (chat->thinking.unknown_effort) {
        return json_set(arena, variables, "reasoning_effort", chat->thinking.unknown_effort, error);
    }
    ThinkingEffort effort = effort_of(chat);
    if (effort == EFFORT_DEFAULT) {
        return true;
    }
    const char *name = nearest_effort(traits, effort);
    return name ? json_set_string(arena, variables, "reasoning_effort", slice_of(name), error)
                : json_set(arena, variables, "reasoning_effort", NULL, error);
}

PromptThought thinking_after(ThoughtSyntax syntax, Slice prompt) {
    Markers markers = thought_markers(syntax);
    Slice text = trim_space(prompt);
    if (syntax == THOUGHTS_NONE || slice_ends_with(text, markers.close)) {
        return THOUGHT_CLOSED;
    }
    if (syntax == THOUGHTS_CHANNEL && slice_ends_with(text, "thought")) {
        text.length -= strlen("thought");
    }
    return slice_ends_with(text, markers.open) ? THOUGHT_OPEN : THOUGHT_UNOPENED;
}
