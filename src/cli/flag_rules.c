#include "cli/flag_rules.h"

#include "base/checked.h"
#include "cli/flag_table.h"
#include "cli/harness/harness.h"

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

bool flag_rules_check(const Command *command, const Flags *flags, Error *error) {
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
