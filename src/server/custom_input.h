// Takes a custom tool's free text out of the JSON arguments in which the model writes it, while
// they still arrive.
#pragma once

#include "base/arena.h"
#include "base/buffer.h"
#include "base/json.h"

// Start one as `CustomInput input = {.arguments.budget = budget}`, and free `arguments`.
typedef struct {
    Buffer arguments;
    size_t next; // The first byte of the text that is not yet decoded. 0 until the text begins.
} CustomInput;

// Each appends to `text` what has become known of it.
void custom_input_add(CustomInput *input, Slice arguments, Buffer *text);
// Afterwards `input` is ready for another call.
void custom_input_end(CustomInput *input, Arena *arena, Buffer *text);

// The schema of the function that stands for a custom tool.
const Json *custom_tool_parameters(Arena *arena, Error *error);
