// Which flags and arguments a command needs, and which go together.
#pragma once

#include "cli/command_table.h"

bool flag_rules_check(const Command *command, const Flags *flags, Error *error);
