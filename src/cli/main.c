// The `apus` program: picks a subcommand, reads its flags and reports how it ended.
#include <stdlib.h>

#include "base/checked.h"
#include "base/system.h"
#include "cli/flag_table.h"
#include "cli/harness/harness.h"
#include "cli/help.h"
#include "cli/model_flags.h"
#include "cli/terminal.h"

#define EXIT_USAGE 2

// What a request can carry. The other flags of `run` are for loading a model.
static bool reaches_a_server(FlagId id) {
    static const FlagId sent[] = {
        FLAG_MODEL,
        FLAG_URL,
        FLAG_URL_API_KEY,
        FLAG_SYSTEM,
        FLAG_IMAGE,
        FLAG_AUDIO,
        FLAG_RAW,
        FLAG_STOP,
        FLAG_NO_HISTORY,
        FLAG_MAX_TOKENS,
        FLAG_TEMP,
        FLAG_TOP_P,
        FLAG_TOP_K,
        FLAG_MIN_P,
        FLAG_REPEAT_PENALTY,
        FLAG_PRESENCE_PENALTY,
        FLAG_FREQUENCY_PENALTY,
        FLAG_SEED,
    };
    for (size_t i = 0; i < COUNT_OF(sent); i++) {
        if (sent[i] == id) {
            return true;
        }
    }
    return false;
}

static bool check_run_flags(const Flags *flags, Error *error) {
    if (!flag_given(flags, FLAG_URL)) {
        if (flag_given(flags, FLAG_URL_API_KEY)) {
            return error_set(error, ERROR_INVALID, "--url is required with --api-key");
        }
        return flag_given(flags, FLAG_MODEL) ||
               error_set(error, ERROR_INVALID, "--model is required, or --url for a server");
    }
    for (FlagId id = 0; id < FLAG_COUNT; id++) {
        if (flag_given(flags, id) && !reaches_a_server(id)) {
            return error_set(error, ERROR_INVALID,
                             "%s is for a model that this command loads, so not for --url",
                             flag_table[id].name);
        }
    }
    return true;
}

static bool check_argument(const Command *command, const Flags *flags, Error *error) {
    if (flags->argument && !command->argument) {
        return error_set(error, ERROR_INVALID, "unexpected argument '%s'", flags->argument);
    }
    bool required = command->argument && command->argument[0] != '[';
    if (required && !flags->argument && !flag_given(flags, FLAG_HELP)) {
        return error_set(error, ERROR_INVALID, "%s is required", command->argument);
    }
    if (command->id == COMMAND_SERVE && flag_given(flags, FLAG_JSON) &&
        !flag_given(flags, FLAG_INFO)) {
        return error_set(error, ERROR_INVALID, "this command does not take --json without --info");
    }
    if (flag_given(flags, FLAG_REQUIRE_VISION) && flag_given(flags, FLAG_NO_VISION)) {
        return error_set(error, ERROR_INVALID, "--vision and --no-vision contradict each other");
    }
    if (flag_given(flags, FLAG_API_KEY) && flag_given(flags, FLAG_API_KEY_FILE)) {
        return error_set(error, ERROR_INVALID, "give --api-key or --api-key-file, not both");
    }
    if (command->id == COMMAND_BENCH && !flag_given(flags, FLAG_HELP)) {
        return harness_check_flags(flags, error);
    }
    if (command->id == COMMAND_RUN && !flag_given(flags, FLAG_HELP)) {
        return check_run_flags(flags, error);
    }
    if (flag_given(flags, FLAG_HELP) || flag_given(flags, FLAG_MODEL)) {
        return true;
    }
    if (flag_given(flags, FLAG_INFO)) {
        return error_set(error, ERROR_INVALID, "--model is required with --info");
    }
    return !flag_given(flags, FLAG_UPDATE) ||
           error_set(error, ERROR_INVALID, "--model is required with --update");
}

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
        !check_argument(command, &flags, &error)) {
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
