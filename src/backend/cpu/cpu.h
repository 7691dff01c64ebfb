// The CPU back end. Every instruction set gives the same bits.
#pragma once

#include "backend/backend.h"

// `isa` is NULL or "auto" for the best that the processor has; `threads` is 0 for one a core.
Backend *cpu_backend_create(Budget *budget, const char *isa, size_t threads, Error *error);
// Whether that would accept `isa`.
bool cpu_check_isa(const char *isa, Error *error);
