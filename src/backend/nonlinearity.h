// Apart from the operations, because GPU kernels include it too.
#pragma once

typedef enum {
    NONLINEAR_SILU,
    NONLINEAR_GELU, // The tanh form.
    NONLINEAR_SIGMOID,
} Nonlinearity;
