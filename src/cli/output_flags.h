// What the flags mean for the commands that write a checkpoint.
#pragma once

#include "cli/commands.h"
#include "convert/output.h"

// With 16 bits or more, the format is float.
bool output_flags_format(const Flags *flags, FlagId bits_flag, WeightFormat *format, Error *error);

// From this call on, an interrupt cancels the writing instead of killing the program, so that the
// folder is cleaned up.
OutputOptions output_flags_options(const Invocation *invocation, WeightFormat format);
