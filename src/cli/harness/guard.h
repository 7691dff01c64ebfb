// Tells when a run is about to make the machine unusable.
#pragma once

#include <stddef.h>

#include "base/error.h"

typedef struct {
    size_t most_swap_growth;
    double least_free_share; // Of the machine's or the container's memory.
    size_t first_swap;       // Of this machine.
} Guard;

Guard guard_begin(size_t most_swap_growth, double least_free_share);
// These are false, with ERROR_MEMORY and the reason, if the guard trips.
bool guard_check_machine(const Guard *guard, Error *error);
bool guard_check_swap(const Guard *guard, size_t first, size_t now, Error *error);
// Bytes that a program could take now and stay clear of the guard.
size_t guard_room(const Guard *guard);
