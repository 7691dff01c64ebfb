// How much work a step is, and what the device could do at best. For reports.
#pragma once

#include "backend/backend.h"
#include "models/expert_store.h"
#include "models/model.h"
#include "models/operation_kinds.h"

typedef struct {
    double bytes;       // Weights and cache that must be read, once each.
    double integer_ops; // A multiply-add is two.
    double float_ops;
    double bf16_ops; // Those of `float_ops` in which both sides are BF16.
} Effort;

static inline double compute_seconds(Effort effort, Roofline limits) {
    return effort.integer_ops / limits.integer_ops + effort.bf16_ops / limits.bf16_ops +
           (effort.float_ops - effort.bf16_ops) / limits.float_ops;
}

typedef struct {
    Effort main;                        // On the GPU if there is one, and otherwise on the CPU.
    Effort operations[OPERATION_KINDS]; // Its parts.
    // Beside a GPU: the CPU's own layers, and the weights that the GPU's layers keep in RAM.
    Effort cpu_layers;
    Effort host_weights;
    double expert_bytes; // What routed experts outside the GPU's memory add to the bytes.
} Work;

// Adds a step of `count` tokens after `past` others, of which the last `outputs` ask for logits.
// The counts are within the model's limits for a step.
void model_add_work(Model *model, size_t past, size_t count, size_t outputs, Work *work);
// Adds a step in which each of several sequences decodes a token after `past` others.
void model_add_decode_work(Model *model, size_t past, size_t sequences, Work *work);

// Of the device that does the main effort.
bool model_measure_roofline(Model *model, Roofline *roofline, Error *error);

// False, with zeros, unless the model streams its experts. Safe from any thread.
bool model_expert_stats(const Model *model, ExpertStats *stats);
