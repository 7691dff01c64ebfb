// Which flags of `apus bench` go together.
#include "cli/flag_table.h"
#include "cli/harness/harness.h"

bool harness_is_wanted(const Flags *flags) {
    return flag_given(flags, FLAG_CONFIG) || flag_given(flags, FLAG_LENGTHS) ||
           flag_given(flags, FLAG_URL);
}

static bool is_only_for_harness(FlagId id) {
    return (id >= FLAG_CONFIG && id <= FLAG_TIMEOUT) || id == FLAG_URL || id == FLAG_URL_API_KEY;
}

static bool is_for_both(FlagId id) {
    return id == FLAG_MODEL || id == FLAG_PROMPT_TOKENS || id == FLAG_DECODE_TOKENS ||
           id == FLAG_REPEAT || id == FLAG_JSON;
}

// What is wrong with giving this flag beside the others, or NULL.
static const char *objection(const Flags *flags, FlagId id) {
    bool has_url = flag_given(flags, FLAG_URL);
    if (id == FLAG_URL_API_KEY && !has_url) {
        return "needs --url";
    }
    if (!harness_is_wanted(flags)) {
        return is_only_for_harness(id) ? "needs --config, --lengths or --url" : NULL;
    }
    if (id == FLAG_PROMPT_TOKENS && flag_given(flags, FLAG_LENGTHS)) {
        return "cannot go with --lengths";
    }
    bool is_for_serve = flag_table[id].commands & COMMAND_SERVE;
    if (has_url && (id == FLAG_CONFIG || (is_for_serve && !is_for_both(id)))) {
        return "is for a server that this command starts, so not for --url";
    }
    bool has_effect = is_for_serve || is_for_both(id) || is_only_for_harness(id);
    return has_effect ? NULL : "cannot go with --config, --lengths or --url";
}

bool harness_check_flags(const Flags *flags, Error *error) {
    for (FlagId id = 0; id < FLAG_COUNT; id++) {
        const char *fault = flag_given(flags, id) ? objection(flags, id) : NULL;
        if (fault) {
            return error_set(error, ERROR_INVALID, "%s %s", flag_table[id].name, fault);
        }
    }
    return flag_given(flags, FLAG_MODEL) || flag_given(flags, FLAG_CONFIG) ||
           flag_given(flags, FLAG_URL) ||
           error_set(error, ERROR_INVALID, "--model is required, or --url for a server");
}
