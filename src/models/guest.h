// A second model that lives within the limits of a first: a draft model beside its target.
#pragma once

#include "models/model.h"

// Both are prepared, and the guest has a budget of its own and options that fix its context. This
// plans the guest, with room for its known sequences, and lowers its limits to that. The host then
// has so much less, on each device, until it is freed. A guest that would take more than a third of
// the card stays partly or wholly on the CPU.
bool model_take_guest(Model *host, Model *guest, Error *error);
