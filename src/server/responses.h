// The routes of OpenAI's Responses dialect. Nothing is stored: each request brings its history.
#pragma once

#include "server/call.h"

bool responses_create(Call *call);
bool responses_count_tokens(Call *call);

// For a stream that has no reply: its model is not yet loaded, or its request was refused.
void responses_keep_alive(Call *call, Buffer *out);
void responses_fail_stream(Call *call, Buffer *out);
