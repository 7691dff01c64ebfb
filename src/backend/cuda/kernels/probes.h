// Kernels that only find the card's limits.
#pragma once

#include "backend/cuda/kernels/device_row.h"

#define PROBE_THREADS 256
#define PROBE_CHAINS 8 // Independent products that a warp repeats.

typedef struct {
    const void *memory;
    uint64_t count;  // Of 16-byte pieces to read, or of rounds of products.
    uint32_t *never; // NULL. Keeps the compiler from dropping the work.
} ProbeTask;

#define PROBE_KERNELS(X)       \
    X(probe_memory, ProbeTask) \
    X(probe_tensor_cores, ProbeTask)
