// The OpenAI dialect's routes, and its shape of an error.
#pragma once

#include "server/call.h"

bool openai_chat(Call *call);
bool openai_complete(Call *call);
bool openai_list_models(Call *call);
bool openai_get_model(Call *call);

// Writes the member "error" of an open object.
void openai_write_error(JsonWriter *json, const Failure *failure);
extern const char openai_busy_response[];
