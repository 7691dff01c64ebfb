// What a chat template can do, found by rendering small conversations with it. So a fine-tune is
// understood whatever its config calls it.
#pragma once

#include "chat/chat_template.h"
#include "chat/syntax.h"

// Where the text of a message that also has calls must go, to be rendered before them.
typedef enum {
    PREAMBLE_WITH_CALLS,
    PREAMBLE_APART,      // In a message of its own.
    PREAMBLE_IN_THOUGHT, // Anywhere else it would end the model's turn.
} Preamble;

typedef struct {
    CallSyntax calls;
    ThoughtSyntax thoughts;
    bool takes_system;       // As the first message.
    bool takes_later_system; // In its place.
    bool takes_parallel_calls;
    bool takes_media_in_results;
    bool needs_user; // It refuses a conversation in which the user says nothing.
    bool needs_user_for_tools;
    Preamble preamble;
    bool takes_effort[EFFORT_COUNT];
} TemplateTraits;

// Fails only for want of memory.
bool template_traits_find(const ChatTemplate *template, Budget *budget, TemplateTraits *traits,
                          Error *error);
