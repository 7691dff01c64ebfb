// apus pull: downloads a model, or its newer revision, and prints its folder.
#include "cli/model_flags.h"
#include "cli/terminal.h"

bool command_pull(const Invocation *invocation, Error *error) {
    const char *name = invocation->flags->argument;
    if (path_is_folder(name)) {
        return error_set(error, ERROR_INVALID,
                         "%s is a folder here, which --model takes as it is; pull takes a hub id",
                         name);
    }
    Path folder;
    if (!model_flags_resolve_newest(invocation, name, &folder, error)) {
        return false;
    }
    terminal_clear_progress();
    log_printf(&invocation->log, LOG_INFO, "ready; to chat: apus run --model %s", name);
    puts(folder.text);
    return true;
}
