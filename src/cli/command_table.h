// The one table of subcommands. With that of flags it makes the help, completions and manual page.
#pragma once

#include "cli/commands.h"

typedef struct {
    const char *name;
    CommandId id;
    bool (*run)(const Invocation *invocation, Error *error);
    const char *argument; // "NAME" if it is required, "[NAME]" if not, NULL if there is none.
    const char *summary;
    const char *example; // What follows "apus NAME".
} Command;

#define EXAMPLE_MODEL "HuggingFaceTB/SmolLM2-135M-Instruct"

extern const Command command_table[];
extern const size_t command_count;

// The error suggests what may have been meant.
const Command *command_find(const char *name, Error *error);
