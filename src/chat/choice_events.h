// The events of one choice. Its tokens go through a parser, if the reply has a syntax, and then
// what is text through the search for stop strings: those never cut thinking or a call.
#pragma once

#include "chat/choice_text.h"
#include "chat/parse/reply_parser.h"

typedef struct {
    ChoiceText text;
    const ReplySyntax *syntax;
    ReplyParser *parser; // NULL without a syntax.
    Buffer decoded;      // Working memory.
    size_t reasoning_tokens;
    ReplyCall call; // The latest.
    Buffer call_name;
    size_t call_count;

    bool is_over;  // It wants no more tokens.
    bool is_muted; // Nor does it give what the parser still holds.
    bool has_finished;
    FinishReason reason;
    size_t stop_index;
} ChoiceEvents;

// As choice_text_init. It borrows the syntax, which may be NULL.
bool choice_events_init(ChoiceEvents *choice, Arena *arena, Detokenizer detokenizer,
                        const StopStrings *stops, const ReplySyntax *syntax, Error *error);
// Accepts a zeroed one.
void choice_events_free(ChoiceEvents *choice);

// Take all events between two of these calls.
bool choice_events_push(ChoiceEvents *choice, ReplyToken token, Error *error);
bool choice_events_end(ChoiceEvents *choice, FinishReason reason, Error *error);
// Sets all of the event but its choice. Its kind is REPLY_WAITING if there is none.
bool choice_events_next(ChoiceEvents *choice, ReplyEvent *event, Error *error);
