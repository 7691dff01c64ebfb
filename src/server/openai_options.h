// The fields that OpenAI's two kinds of completion share.
#pragma once

#include "chat/reply.h"
#include "server/call.h"

typedef struct {
    ReplyRequest request; // All but the prompt, the echo and the logprobs.
    bool stream;
    bool include_usage;
} OpenAiOptions;

// What the request points to lives in the call's arena.
bool openai_read_options(Call *call, OpenAiOptions *options);
// In chat's form: the boolean "logprobs" and the count "top_logprobs".
bool openai_read_logprobs(const Field *body, ReplyRequest *request);
