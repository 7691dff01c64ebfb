// The routes of Anthropic's dialect, and its shape of an error.
#pragma once

#include "server/call.h"

bool anthropic_messages(Call *call);
bool anthropic_count_tokens(Call *call);

// For a stream whose model is not yet loaded.
void anthropic_keep_alive(Call *call, Buffer *out);
void anthropic_fail_stream(Call *call, Buffer *out);

// Writes the members of an open object.
void anthropic_write_error(JsonWriter *json, const Failure *failure);
