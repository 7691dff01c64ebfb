// Resolves a model's name and prints its folder. Usage: hub_driver NAME [--update]
// Only configs whose model_type is "llama" are accepted.
#include <stdio.h>

#include "base/checked.h"
#include "checkpoint/hub.h"

static void write_line(void *context, LogLevel level, const char *line) {
    static const char *const names[] = {
        [LOG_INFO] = "info", [LOG_WARNING] = "warning", [LOG_PROGRESS] = "progress"};
    fprintf(context, "%s: %s\n", names[level], line);
}

static bool accept_llama(const void *context, const Json *config, Budget *budget, Error *error) {
    (void)context;
    (void)budget;
    return json_is_text(json_get(config, "model_type"), "llama") ||
           error_set(error, ERROR_UNSUPPORTED, "model_type is not llama");
}

int main(int argc, char **argv) {
    Budget budget;
    budget_init(&budget, 256 * MIB);
    HubOptions options = {
        .budget = &budget,
        .log = {write_line, stderr},
        .update = argc > 2,
        .check_config = accept_llama,
    };
    Path folder;
    Error error;
    bool ok = hub_resolve(argc > 1 ? argv[1] : "", &options, &folder, &error);
    if (ok) {
        puts(folder.text);
    } else {
        fprintf(stderr, "error: %s\n", error.message);
    }
    return atomic_load(&budget.used) > 0 ? 3 : ok ? 0 : 2;
}
