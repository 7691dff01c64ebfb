// The `apus` program: picks a subcommand, reads its flags and reports how it ended.
#include <stdlib.h>

#include "base/system.h"
#include "cli/flag_rules.h"
#include "cli/help.h"
#include "cli/model_flags.h"
#include "cli/terminal.h"

#define EXIT_USAGE 2

static int fail(const Error *error, int status) {
    terminal_clear_progress();
    terminal_print_line("apus: ", error->message);
    return status;
}

// A report that never reached a full disk is a failure.
static int finish(void) {
    terminal_clear_progress();
    if (fflush(stdout) == 0 && !ferror(stdout)) {
        return EXIT_SUCCESS;
    }
    Error error;
    error_format_errno(&error, "cannot write to standard output");
    return fail(&error, EXIT_FAILURE);
}

static int run_command(const char *name, char **words, size_t count) {
    Error error;
    const Command *command = command_find(name, &error);
    if (!command) {
        return fail(&error, EXIT_USAGE);
    }
    Flags flags;
    if (!flags_parse(command->id, words, count, &flags, &error) ||
        !flag_rules_check(command, &flags, &error)) {
        fprintf(stderr, "apus: %s (see 'apus %s --help')\n", error.message, name);
        return EXIT_USAGE;
    }
    if (flag_given(&flags, FLAG_HELP)) {
        help_print_command(command);
        return finish();
    }
    system_raise_file_limit();
    Budget budget;
    Invocation invocation = {.flags = &flags, .budget = &budget, .log = terminal_log()};
    model_flags_budget(&flags, &invocation.log, &budget);
    bool ok = flag_given(&flags, FLAG_INFO) ? command_plan(&invocation, &error)
                                            : command->run(&invocation, &error);
    return ok ? finish() : fail(&error, EXIT_FAILURE);
}

int main(int argc, char **argv) {
    if (argc < 2) {
        help_print_overview(stderr);
        return EXIT_USAGE;
    }
    const char *first = argv[1];
    if (strcmp(first, "--version") == 0 || strcmp(first, "-V") == 0) {
        puts("apus " APUS_VERSION);
        return finish();
    }
    if (strcmp(first, "--help") == 0 || strcmp(first, "-h") == 0) {
        return run_command("help", argv + 2, (size_t)argc - 2);
    }
    if (first[0] == '-') {
        return run_command("serve", argv + 1, (size_t)argc - 1);
    }
    return run_command(first, argv + 2, (size_t)argc - 2);
}
