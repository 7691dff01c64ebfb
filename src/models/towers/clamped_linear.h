// The matrices of Gemma 4's towers. In E2B and E4B each clamps its input and its output.
#pragma once

#include "models/towers/design.h"

typedef struct {
    Matrix matrix;
    bool clamps;
    Bounds input;
    Bounds output;
} ClampedLinear;

void clamped_linear_declare(Network *network, ClampedLinear *linear, const char *module,
                            size_t rows, size_t columns, bool clamps);

// `scratch` has room for the input, and may be the input. `out` is neither.
void clamped_linear_run(const TowerPass *pass, const ClampedLinear *linear, Input input,
                        float *scratch, float *out);
