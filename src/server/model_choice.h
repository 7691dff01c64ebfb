// Gets a call the lease of the model that its body names.
#pragma once

#include "server/call.h"

bool model_choice_request(Call *call);
// Waits up to `seconds`, which may be INFINITY, and watches the client meanwhile. LEASE_FAILED
// fills in the call's failure.
LeaseState model_choice_wait(Call *call, double seconds);
// Fills in the failure for a name that is not served. Returns false.
bool model_choice_refuse(Call *call, const char *name);
