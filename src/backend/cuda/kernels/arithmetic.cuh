// The small steps that several kernels share.
#pragma once

#include "backend/cuda/kernels/device_row.h"
#include "backend/cuda/kernels/intrinsics.cuh"
#include "backend/nonlinearity.h"

#define ALL_LANES 0xFFFFFFFFU
#define LOG2_E 1.44269504F

DEVICE uint32_t lane_index() {
    return threadIdx.x % WARP_LANES;
}

DEVICE uint32_t warp_index() {
    return threadIdx.x / WARP_LANES;
}

DEVICE float first_bf16(uint32_t pair) {
    return __uint_as_float(pair << 16);
}

DEVICE float second_bf16(uint32_t pair) {
    return __uint_as_float(pair & 0xFFFF0000U);
}

// Every lane gets the same bits.
DEVICE float warp_sum(float value) {
#pragma unroll
    for (int distance = WARP_LANES / 2; distance > 0; distance /= 2) {
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    }
    return value;
}

// The order depends on the number of threads. A kernel may call it again only after a barrier.
DEVICE float block_sum(float value) {
    __shared__ float sums[WARP_LANES];
    value = warp_sum(value);
    if (lane_index() == 0) {
        sums[warp_index()] = value;
    }
    __syncthreads();
    return warp_sum(lane_index() < blockDim.x / WARP_LANES ? sums[lane_index()] : 0.0F);
}

DEVICE float inverse_rms(float sum_of_squares, uint32_t count, float epsilon) {
    return fast_inverse_root(fmaf(sum_of_squares, fast_reciprocal((float)count), epsilon));
}

// GELU's tanh form is x * sigmoid(2 sqrt(2 / pi) (x + 0.044715 x^3)).
DEVICE float nonlinear(float x, Nonlinearity nonlinearity) {
    float slope =
        nonlinearity == NONLINEAR_GELU ? fmaf(x * x, -0.102943240F, -2.30220820F) : -LOG2_E;
    return (nonlinearity == NONLINEAR_SIGMOID ? 1.0F : x) *
           fast_reciprocal(1.0F + fast_exp2(x * slope));
}

// True in the one block of `blocks` that comes last, which then sees what all have written, if it
// reads with __ldcg. Leaves the ticket at 0.
DEVICE bool arrives_last(uint32_t *ticket, uint32_t blocks) {
    __shared__ bool last;
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) {
        last = atomicInc(ticket, blocks - 1) == blocks - 1;
        __threadfence();
    }
    __syncthreads();
    return last;
}
