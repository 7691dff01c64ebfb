#include "backend/cuda/kernels/arithmetic.cuh"
#include "backend/cuda/kernels/probes.h"

DEVICE void pretend_to_use(const ProbeTask &task, uint32_t value) {
    if (__reduce_max_sync(ALL_LANES, value) == 1 && task.never) {
        *task.never = value;
    }
}

KERNEL(probe_memory, ProbeTask, PROBE_THREADS, 4) {
    await_inputs();
    uint32_t mixed = 0;
    uint64_t threads = (uint64_t)gridDim.x * PROBE_THREADS;
#pragma unroll 4
    for (uint64_t i = blockIdx.x * PROBE_THREADS + threadIdx.x; i < task.count; i += threads) {
        uint4 piece = __ldcg((const uint4 *)task.memory + i);
        mixed ^= piece.x ^ piece.y ^ piece.z ^ piece.w;
    }
    pretend_to_use(task, mixed);
}

KERNEL(probe_tensor_cores, ProbeTask, PROBE_THREADS, 4) {
    await_inputs();
    uint32_t pair = pack_bf16((float)threadIdx.x, -0.3F);
    uint32_t a[4] = {pair, pair + 1, pair + 2, pair + 3};
    float sums[PROBE_CHAINS][4] = {};
    for (uint64_t round = 0; round < task.count; round++) {
#pragma unroll
        for (uint32_t i = 0; i < PROBE_CHAINS; i++) {
            mma_bf16(sums[i], a, pair + i, pair);
        }
    }
    float total = 0;
#pragma unroll
    for (uint32_t i = 0; i < PROBE_CHAINS; i++) {
        total += sums[i][0];
    }
    pretend_to_use(task, __float_as_uint(total));
}
