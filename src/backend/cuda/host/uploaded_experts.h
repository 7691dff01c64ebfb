// Experts that the card computes from uploaded weights.
#pragma once

#include "backend/cuda/host/strip_products.h"

typedef struct {
    Cuda *cuda;
    const Experts *experts;
    size_t rows;
    MlpRows mlp_rows;
    float *results;    // [choices][width]
    uint32_t *routes;  // The choices' weights, and then Routes.grouped.
    size_t piece_size; // In experts.
    // The bank's first pieces may be on their way before it is known which experts are needed.
    Slot early[UPLOAD_SLOTS];
    size_t early_count;
} UploadedExperts;

// Starts what needs no routes. The CPU back end must route between the two calls.
UploadedExperts uploaded_experts_begin(Cuda *cuda, const Experts *experts, const Input *input);
void uploaded_experts_run(const UploadedExperts *uploaded, ExpertSource *source, Destination out);
