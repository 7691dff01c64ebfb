// Why a request failed, before a dialect puts it into its own shape.
#pragma once

#include "base/error.h"

typedef struct {
    Error error;
    unsigned status;  // 0 if the error's code decides.
    const char *code; // For the client. NULL if the status or the error's code decides.
    char field[160];  // The one at fault, as in "messages[2].content". It may be empty.
} Failure;

unsigned failure_status(const Failure *failure);
// Names the field, if the error is the request's fault and no field is named yet. Returns false.
bool failure_blame(Failure *failure, const char *field);
