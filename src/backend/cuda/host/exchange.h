// Pinned host memory that kernels read and write in place. For a few rows that is quicker than a
// copy, and it never queues behind an upload of weights.
#pragma once

#include <stddef.h>

#include "base/error.h"

typedef enum {
    EXCHANGE_INPUT,
    EXCHANGE_RESULT,
    EXCHANGE_SCORES,
    EXCHANGE_EXPERT_SCALES,
    EXCHANGE_ROUTES,
    EXCHANGE_PARTS,
} ExchangePart;

// The two addresses of the same words.
typedef struct {
    void *host;
    void *device;
} Mapped;

typedef struct {
    Mapped memory;
    size_t sizes[EXCHANGE_PARTS];
} Exchange;

typedef struct Cuda Cuda;

// A rehearsal notes the size, and gets NULLs. The host may write to a part only after a wait.
Mapped exchange_part(Cuda *cuda, ExchangePart part, size_t words);
bool exchange_reserve(Cuda *cuda, Error *error);
void exchange_free(Cuda *cuda);

// The host waits for the launches that had been started when it last signalled.
void exchange_signal(Cuda *cuda);
void exchange_wait(Cuda *cuda);
// Starts all that is recorded, and waits for it.
void exchange_await_all(Cuda *cuda);

// Records a kernel that copies words, or adds floats as the CPU would.
void exchange_move(Cuda *cuda, void *to, const void *from, size_t words, bool accumulate);
