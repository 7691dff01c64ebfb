// What the model flags mean, for every command that takes them.
#pragma once

#include "chat/drafting.h"
#include "checkpoint/hub.h"
#include "cli/commands.h"
#include "models/model.h"

// --mem-limit, or else the free memory less a reserve.
void model_flags_budget(const Flags *flags, const Log *log, Budget *budget);
ModelOptions model_flags_options(const Flags *flags);
DraftOptions model_flags_drafts(const Flags *flags);

// Finds a model's folder, and downloads the model if need be. `name` is usually --model's value.
bool model_flags_resolve(const Invocation *invocation, const char *name, Path *folder,
                         Error *error);
// The same, as if --update were given.
bool model_flags_resolve_newest(const Invocation *invocation, const char *name, Path *folder,
                                Error *error);
// Like the first, but a model that would not fit the limit is not downloaded.
bool model_flags_resolve_to_run(const Invocation *invocation, const char *name, Path *folder,
                                Error *error);
