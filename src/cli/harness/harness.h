// `apus bench` through servers: several configurations at several prompt lengths, with checks.
#pragma once

#include "cli/commands.h"

// Whether the flags ask for this, and not for timing a model in this process.
bool harness_is_wanted(const Flags *flags);
// Refuses flags that belong to the other way, or that --url leaves without effect.
bool harness_check_flags(const Flags *flags, Error *error);
bool harness_run(const Invocation *invocation, Error *error);
