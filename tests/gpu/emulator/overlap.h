// On a card a kernel may start while earlier ones run, as intrinsics.cuh describes. Here they run
// in turn, and a record of who last wrote each piece of device memory finds the races.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// Without `overlaps`, all earlier kernels have ended.
void overlap_start_kernel(bool overlaps);
// One of its blocks has awaited its inputs before it releases the next kernel.
void overlap_settle(void);
// Notes an access to any memory. Gives what is wrong with it, or NULL.
const char *overlap_access(const void *memory, size_t size, bool writes, bool has_awaited);
