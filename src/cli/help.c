#include "cli/help.h"

void help_print_overview(FILE *out) {
    fputs("Apus runs and serves language models.\n\n"
          "Usage: apus COMMAND [FLAGS]\n\nCommands:\n",
          out);
    for (size_t i = 0; i < command_count; i++) {
        fprintf(out, "  %-13s%s\n", command_table[i].name, command_table[i].summary);
    }
    fputs("\nFlags with no command mean 'serve'. 'apus COMMAND --help' lists a command's flags,\n"
          "and 'apus --version' shows the version.\n\n"
          "Example:\n  apus serve --model " EXAMPLE_MODEL "\n",
          out);
}

void help_print_command(const Command *command) {
    printf("%s.\n\nUsage: apus %s [FLAGS]%s%s\n\nFlags:\n", command->summary, command->name,
           command->argument ? " " : "", command->argument ? command->argument : "");
    flags_print_help(command->id, stdout);
    printf("\nExample:\n  apus %s%s%s\n", command->name, *command->example ? " " : "",
           command->example);
}

bool command_help(const Invocation *invocation, Error *error) {
    if (!invocation->flags->argument) {
        help_print_overview(stdout);
        return true;
    }
    const Command *command = command_find(invocation->flags->argument, error);
    if (command) {
        help_print_command(command);
    }
    return command != NULL;
}
