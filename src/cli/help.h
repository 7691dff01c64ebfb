// What --help prints.
#pragma once

#include "cli/command_table.h"

void help_print_overview(FILE *out);
void help_print_command(const Command *command);
