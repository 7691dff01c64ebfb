// Runs a kernel: a block at a time, with a fiber for each of its threads.
#pragma once

#include "backend/cuda/driver.h"

#define GRID_MOST_THREADS 1024
#define GRID_MOST_SHARED (227 * (size_t)1024)

typedef void Kernel(const void *argument);

// Blocks, warps and lanes each run as far as they can, in rising order or `backwards`, so a missing
// barrier shows in one of the two. Gives the cause of a failure, or NULL. One call at a time.
const char *grid_run(Kernel *kernel, const void *argument, Grid grid, bool backwards);
