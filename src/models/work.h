// How much work a step is, and what the device could do at best. For reports.
#pragma once

#include "backend/backend.h"
#include "models/model.h"

typedef struct {
    double bytes;       // Weights and cache that must be read, once each.
    double integer_ops; // A multiply-add is two.
    double float_ops;
} Work;

// Adds a step of `count` tokens after `past` others, of which the last `outputs` ask for logits.
// The counts are within the model's limits for a step.
void model_add_work(Model *model, size_t past, size_t count, size_t outputs, Work *work);

bool model_measure_roofline(Model *model, Roofline *roofline, Error *error);
