// Settles a request's many ways to speak of thinking into what one template understands.
#pragma once

#include "chat/template_traits.h"

// The request's own switch beats that among its variables, and both beat what an effort implies.
ThinkingSwitch thinking_switch(const ChatRequest *chat, bool effort_turns_on);
// The request's variables, with `enable_thinking` and `reasoning_effort` as the template takes
// them.
bool thinking_variables(const TemplateTraits *traits, const ChatRequest *chat, Arena *arena,
                        Json *variables, Error *error);

typedef enum {
    THOUGHT_UNOPENED, // It is up to the model.
    THOUGHT_OPEN,
    THOUGHT_CLOSED,
} PromptThought;

// How a prompt leaves the reply's thinking.
PromptThought thinking_after(ThoughtSyntax syntax, Slice prompt);
