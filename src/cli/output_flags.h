// What the flags mean for the commands that write a checkpoint.
#pragma once

#include "cli/commands.h"
#include "convert/output.h"

// `bits` is 0 for float weights. From this call on, an interrupt cancels the writing instead of
// killing the program, so that the folder is cleaned up.
OutputOptions output_flags_options(const Invocation *invocation, size_t bits);
