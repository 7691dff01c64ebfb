// The text of one choice. Tokens go in; text and tokens come out once no stop string can claim
// them.
#pragma once

#include "chat/reply.h"
#include "chat/stop_strings.h"

typedef struct {
    Detokenizer detokenizer;
    StopSearch search;
    size_t characters; // The offset of the next token.
    bool finished;

    // What has not been released, after what the last release still lends to its event.
    Buffer text;
    Buffer tokens;     // ReplyToken records.
    Buffer ranges;     // For each of them, a ByteRange of the choice's whole text.
    size_t text_start; // Where `text` begins in the whole.
    size_t lent_bytes;
    size_t lent_tokens;
} ChoiceText;

// Takes its fixed memory from `arena`, and what grows from the arena's budget.
bool choice_text_init(ChoiceText *choice, Arena *arena, Detokenizer detokenizer,
                      const StopStrings *stops, Error *error);
// Accepts a zeroed one.
void choice_text_free(ChoiceText *choice);

// Sets the token's offset. Afterwards `search.found` tells whether the choice has met a stop
// string.
void choice_text_push(ChoiceText *choice, ReplyToken token);
// In place of that, for a caller that decodes: the token stands for the next `length` bytes added.
void choice_text_add_token(ChoiceText *choice, ReplyToken token, size_t length);
void choice_text_add_text(ChoiceText *choice, Slice text);
// No more tokens follow, so what was held in case of a stop string can go.
void choice_text_finish(ChoiceText *choice);
// Sets the event's text and tokens, which may be empty. They live until the next call on `choice`.
bool choice_text_release(ChoiceText *choice, ReplyEvent *event, Error *error);
