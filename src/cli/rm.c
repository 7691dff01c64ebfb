// apus rm: deletes a model from the cache.
#include "checkpoint/hub.h"
#include "checkpoint/hub/progress.h"
#include "cli/commands.h"

bool command_rm(const Invocation *invocation, Error *error) {
    const char *id = invocation->flags->argument;
    uint64_t freed;
    if (!hub_remove(id, &freed, error)) {
        return error->code == ERROR_NOT_FOUND
                   ? error_set(error, ERROR_NOT_FOUND, "%s is not in the cache (see 'apus list')",
                               id)
                   : false;
    }
    printf("Deleted %s, which frees %s\n", id, progress_size_text(freed).text);
    return true;
}
