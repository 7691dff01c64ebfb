// The CUDA back end, for cards of compute capability 8.0 and later.
#pragma once

#include "backend/backend.h"
#include "backend/cuda/card.h"

// Of the largest step.
typedef struct {
    size_t rows;
    size_t sequences;
    size_t context;
} StepLimits;

typedef struct {
    Card card;
    bool dry;     // Only counts memory, for a plan. It needs no driver and no card.
    bool general; // Uses nothing that compute capability 8.0 lacks.
    StepLimits limits;
    Budget *host_budget;
    Budget *device_budget;
    Backend *host; // The CPU back end that laid out the matrices marked `on_host`, or NULL.
} CudaOptions;

#define CUDA_ANY_CARD (-1)

// Any card means the usable one with the most free memory. The error says why there is none.
bool cuda_find_card(int index, Card *card, Error *error);
// The host memory that finding cards has left in the process. A back end's own charge includes it.
size_t cuda_search_size(void);
Backend *cuda_backend_create(const CudaOptions *options, Error *error);
