// The two products of a gated MLP, dense or routed.
#pragma once

#include "backend/cuda/device.h"

// `base` has the tokens, and with experts their groups. `out` is [tokens][the input's width].
void mlp_launch(Carver scratch, const GatedMlp *mlp, const Input *input, const ProductTask *base,
                Destination out);
