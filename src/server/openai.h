// The OpenAI dialect's routes, and its shape of an error.
#pragma once

#include "server/call.h"

bool openai_chat(Call *call);
bool openai_complete(Call *call);
bool openai_list_models(Call *call);
bool openai_get_model(Call *call);

// A chunk with no text, for a stream whose model is not yet loaded.
void openai_keep_chat_alive(Call *call, Buffer *out);
void openai_keep_completion_alive(Call *call, Buffer *out);

// Writes the member "error" of an open object.
void openai_write_error(JsonWriter *json, const Failure *failure);
// `failure` may be NULL.
void openai_end_stream(Buffer *out, const Failure *failure);
void openai_fail_stream(Call *call, Buffer *out);
extern const char openai_busy_response[];
