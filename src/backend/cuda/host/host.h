// Operations on weights that stay in host memory. The CPU computes a few rows, and for many the
// weights are uploaded to kernels that repeat its arithmetic. So the choice changes no bit.
#pragma once

#include "backend/cuda/host/exchange.h"
#include "backend/cuda/host/lookahead.h"
#include "backend/cuda/launches.h"
#include "backend/operations.h"

typedef struct {
    Exchange exchange;
    Uploads uploads;
    Lookahead lookahead;
    LaunchPoint routed; // Just after the last scores were sent to the host.
} HostWeights;

void host_embed(Backend *backend, const Matrix *table, const Row *rows, size_t count, float factor,
                float *out);
void host_run_mlp(Backend *backend, const GatedMlp *mlp, const Input *input, Destination out);
void host_route(Backend *backend, const Experts *experts, ExpertSource *source, const float *scores,
                size_t rows);
void host_run_experts(Backend *backend, const Experts *experts, ExpertSource *source,
                      const Input *input, Destination out);

static inline bool experts_on_host(const Experts *experts) {
    return experts->bank.matrices[EXPERT_GATE].on_host;
}
