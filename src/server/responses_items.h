// A reply as the output items of a Response, and the events that announce, fill and close each.
#pragma once

#include "chat/reply.h"
#include "server/call.h"
#include "server/custom_input.h"
#include "server/responses_tools.h"

// The items are kept, because a stream's last event repeats them all.
typedef struct {
    Call *call;
    Toolset tools;
    Buffer items;       // Of Item. Only the last may be open.
    Buffer text;        // Of each item in turn.
    CustomInput custom; // Of the open item.
} OutputItems;

OutputItems output_items_begin(Call *call, const Toolset *tools);
void output_items_free(OutputItems *output);
// Takes any kind of event from REPLY_TEXT to REPLY_FINISH, and writes a stream's events for it
// unless `out` is NULL. False if memory ran out.
bool output_items_add(OutputItems *output, const ReplyEvent *event, Buffer *out);
// Writes the member "output".
void output_items_write(const OutputItems *output, JsonWriter *json);

// Opens the next event of the call's stream.
JsonWriter responses_begin_event(Call *call, const char *type, Buffer *out);
