// The working buffers that a network's blocks share. A block asks for the widths that it needs, and
// leaves nothing in them for the next.
#pragma once

#include "models/network.h"

typedef struct {
    float *queries; // Or DeltaNet's channels, or a router's scores.
    float *keys;    // Or one number a head, or a row.
    float *values;  // The same.
    float *gates;
    float *mixed; // What goes into an output projection.
} Buffers;

// out = matrix * input, for the step's rows.
static inline void project_one(const Step *step, const Matrix *matrix, const float *values,
                               Norm norm, Destination out) {
    Projection projection = {.input = {values, step->row_count, norm},
                             .count = 1,
                             .matrices = {matrix},
                             .outputs = {out.values},
                             .accumulate = out.accumulate};
    STEP_RUN(step, project, &projection);
}
