// The subcommands, one to a file, and what each is started with.
#pragma once

#include "base/budget.h"
#include "base/log.h"
#include "cli/flags.h"

typedef struct {
    const Flags *flags;
    Budget *budget; // As --mem-limit says.
    Log log;
} Invocation;

// A command frees all that it took. If it fails, main prints the error and exits with 1.
bool command_serve(const Invocation *invocation, Error *error);
bool command_run(const Invocation *invocation, Error *error);
bool command_plan(const Invocation *invocation, Error *error);
bool command_score(const Invocation *invocation, Error *error);
bool command_verify(const Invocation *invocation, Error *error);
bool command_bench(const Invocation *invocation, Error *error);
bool command_pull(const Invocation *invocation, Error *error);
bool command_list(const Invocation *invocation, Error *error);
bool command_rm(const Invocation *invocation, Error *error);
bool command_completions(const Invocation *invocation, Error *error);
bool command_manual(const Invocation *invocation, Error *error);
bool command_help(const Invocation *invocation, Error *error);
bool command_quantize(const Invocation *invocation, Error *error);
bool command_synth(const Invocation *invocation, Error *error);
