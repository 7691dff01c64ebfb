// Opens the assistant that the flags of `serve` and `run` describe.
#pragma once

#include "chat/assistant.h"
#include "cli/commands.h"

// It has a budget of its own, as large as what is left of the invocation's.
Assistant *assistant_flags_open(const Invocation *invocation, Error *error);
