// Apart from the towers' operations, because GPU kernels include it too.
#pragma once

typedef enum {
    CURVE_NONE,
    CURVE_GELU,       // The tanh form.
    CURVE_EXACT_GELU, // x (1 + erf(x / sqrt 2)) / 2
    CURVE_SILU,
    CURVE_RELU,
} Curve;
