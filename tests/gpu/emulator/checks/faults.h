// Kernels with the mistakes that the emulator must show.
#pragma once

#include <stdint.h>

typedef enum {
    FAULT_NONE,
    FAULT_NO_AWAIT_INPUTS,
    FAULT_COPY_NOT_AWAITED,
    FAULT_NO_BARRIER,
    FAULT_DEADLOCK,
    FAULT_SHARED_OVERRUN,
    FAULT_MISALIGNED_COPY,
    FAULT_MISALIGNED_VECTOR,
    FAULT_EARLY_READ,
    FAULT_EARLY_WRITE,
} Fault;

#define REVERSED_THREADS 64

// Reverses 16 bytes a thread, through shared memory.
typedef struct {
    const uint32_t *in;
    uint32_t *out;
    Fault fault;
    uint32_t releases_early;
} ReverseTask;
