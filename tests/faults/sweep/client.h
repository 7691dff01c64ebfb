// Sends a request in any dialect, and boils its answer down to what must not vary.
#pragma once

#include "base/buffer.h"

typedef enum {
    ANSWER_WHOLE,
    ANSWER_FAILED, // The server said so and took the blame, or the connection broke.
    ANSWER_BAD,    // It blames the request, or is malformed.
} AnswerKind;

// Start one with a budget in each buffer.
typedef struct {
    AnswerKind kind;
    Buffer body;
    Buffer gist; // Texts, calls, logprobs and reasons to stop, without ids, times or chunks' edges.
    bool was_cached;
} Answer;

void client_post(const char *url, Slice body, Answer *answer);
void answer_free(Answer *answer);
