// A prompt as `echo` gives it back: its text, and its tokens with their offsets.
#pragma once

#include "chat/reply.h"

typedef struct {
    Buffer text;
    ReplyToken *tokens; // Not yet scored.
    size_t token_count;
} Echo;

// Call echo_free even if this fails.
bool echo_init(Echo *echo, Budget *budget, const Tokenizer *tokenizer, const ReplyRequest *request,
               Error *error);
// Accepts a zeroed one.
void echo_free(Echo *echo);
