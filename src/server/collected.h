// A choice's events, gathered into one for a plain response.
#pragma once

#include "chat/reply.h"

typedef struct {
    Buffer text;
    Buffer reasoning;
    Buffer tokens;    // Of ReplyToken.
    Buffer calls;     // Of ReplyCall.
    Buffer call_text; // Each call's name and then its arguments.
} Collected;

void collected_init(Collected *choice, Budget *budget);
void collected_free(Collected *choice);
bool collected_add(Collected *choice, const ReplyEvent *event, Error *error);
// Gives the choice's REPLY_FINISH all that was added, which stays the choice's.
void collected_complete(Collected *choice, ReplyEvent *finish);
