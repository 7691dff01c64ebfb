// Shows a reply as it is written: the wait for it, its thinking, and its answer.
#pragma once

#include "cli/responder.h"

typedef struct {
    FILE *aside;              // For thinking. The answer goes to standard output.
    bool (*is_stopped)(void); // Or NULL.
    // These two gather what was shown, unless they are NULL.
    Buffer *answer;
    Buffer *reasoning;
    char summary[280]; // Set on success: the counts, the speed and how it ended. May be empty.
} ReplyView;

// A reply that is stopped is no failure.
bool reply_view_show(ReplyView *view, Responder *responder, const Message *messages, size_t count,
                     Error *error);
