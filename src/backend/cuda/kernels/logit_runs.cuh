// Reads a row of logits, for the survey and for the pick.
#pragma once

#include "backend/cuda/kernels/arithmetic.cuh"
#include "backend/cuda/kernels/picking.h"
#include "base/gumbel.h"

struct Quad {
    float logits[4];
};

// Past the end of the row are logits that nothing can choose.
DEVICE Quad load_quad(const float *logits, uint32_t vocabulary, uint32_t first) {
    if (vocabulary % 4 == 0 && first < vocabulary) {
        float4 loaded = *(const float4 *)(logits + first);
        return {{loaded.x, loaded.y, loaded.z, loaded.w}};
    }
    Quad quad;
#pragma unroll
    for (uint32_t i = 0; i < 4; i++) {
        quad.logits[i] = first + i < vocabulary ? logits[first + i] : -INFINITY;
    }
    return quad;
}

// exp((logit - max) * scale)
DEVICE float weight_of(float logit, float max, float scale) {
    return fast_exp2((logit - max) * (scale * LOG2_E));
}

DEVICE Rank better_rank(Rank a, Rank b) {
    return a > b ? a : b;
}

// Whether top-p needs the weight of the whole row.
DEVICE bool weighs_row(const PickRule &rule) {
    return rule.scale > 0 && rule.top_p < 1 && rule.top_k == 0;
}
