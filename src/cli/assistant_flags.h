// Opens the assistant that the flags of `serve` and `run` describe.
#pragma once

#include "chat/assistant.h"
#include "cli/commands.h"

// All but the settings.
AssistantOptions assistant_flags_options(const Invocation *invocation);
bool assistant_flags_settings(const Flags *flags, Settings *settings, Error *error);
bool assistant_flags_check_cache(const Flags *flags, Error *error);
// For `run`. It has a budget of its own, as large as what is left of the invocation's, and only the
// towers that its files need.
Assistant *assistant_flags_open(const Invocation *invocation, Error *error);
