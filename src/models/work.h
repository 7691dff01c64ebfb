// How much work a step is, and what the device could do at best. For reports.
#pragma once

#include "backend/backend.h"
#include "models/expert_store.h"
#include "models/model.h"

typedef struct {
    double bytes;        // Weights and cache that must be read, once each.
    double expert_bytes; // The routed experts' part of that.
    double integer_ops;  // A multiply-add is two.
    double float_ops;
} Work;

// Adds a step of `count` tokens after `past` others, of which the last `outputs` ask for logits.
// The counts are within the model's limits for a step.
void model_add_work(Model *model, size_t past, size_t count, size_t outputs, Work *work);
// Adds a step in which each of several sequences decodes a token after `past` others.
void model_add_decode_work(Model *model, size_t past, size_t sequences, Work *work);

bool model_measure_roofline(Model *model, Roofline *roofline, Error *error);

// False, with zeros, unless the model streams its experts. Safe from any thread.
bool model_expert_stats(const Model *model, ExpertStats *stats);
