// The chat of `apus run`: reads messages and commands from the terminal until the user leaves.
#pragma once

#include "cli/responder.h"

bool chat_loop(const Flags *flags, Responder *responder, Slice system, Error *error);
