// When `serve` ends: on SIGINT or SIGTERM, perhaps after draining, or because its GPU has failed.
#pragma once

#include "cli/commands.h"
#include "server/server.h"

// Until serve_stop_defer, a signal ends the process at once. A download or a load has nothing to
// finish: the first resumes, and the second writes nothing.
void serve_stop_handle_signals(void);
void serve_stop_defer(void);
// Returns when the server should be stopped, with false if that is for a failure.
bool serve_stop_wait(Server *server, ModelPool *pool, const Invocation *invocation, Error *error);
// Ends the process beside a load that cannot be interrupted. `failure` may be NULL.
_Noreturn void serve_stop_exit(const Error *failure);
