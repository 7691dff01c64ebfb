// Qwen's mixture of experts: a router, routed experts, and perhaps a shared one behind a gate.
#pragma once

#include "models/blocks/buffers.h"

typedef struct {
    Matrix router;
    Experts experts;
    bool has_shared;
    GatedMlp shared;
    Matrix shared_gate;
} QwenMoe;

typedef struct {
    bool renormalize;
    bool has_shared;
} QwenMoeTraits;

void qwen_moe_declare(Network *network, QwenMoe *moe, Buffers *buffers, const char *module,
                      size_t hidden, QwenMoeTraits traits);
void qwen_moe_add(const Step *step, const QwenMoe *moe, const Buffers *buffers, Input input,
                  float *residual);
