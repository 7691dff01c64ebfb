#include "backend/cuda/kernels/intrinsics.cuh"
#include "gpu/emulator/checks/faults.h"

KERNEL(reverse, ReverseTask, REVERSED_THREADS, 1) {
    if (task.releases_early) {
        release_next();
    }
    if (task.fault == FAULT_EARLY_READ) {
        *(uint32_t *)shared_memory() = task.in[0];
    }
    if (task.fault == FAULT_EARLY_WRITE) {
        task.out[0] = 0;
    }
    if (task.fault != FAULT_NO_AWAIT_INPUTS) {
        await_inputs();
    }
    uint4 *shared = (uint4 *)shared_memory();
    copy_async(shared + threadIdx.x + (task.fault == FAULT_SHARED_OVERRUN),
               task.in + (size_t)4 * threadIdx.x + (task.fault == FAULT_MISALIGNED_COPY));
    commit_copies();
    if (task.fault != FAULT_COPY_NOT_AWAITED) {
        await_copies<0>();
    }
    if (task.fault == FAULT_DEADLOCK && threadIdx.x == 0) {
        __syncwarp();
    }
    if (task.fault != FAULT_NO_BARRIER) {
        __syncthreads();
    }
    uint4 *out = (uint4 *)(task.out + (task.fault == FAULT_MISALIGNED_VECTOR));
    out[threadIdx.x] = shared[REVERSED_THREADS - 1 - threadIdx.x];
}
