#include "backend/cuda/kernels/drafting.h"
#include "backend/cuda/kernels/rows.cuh"

template <bool WHOLE> DEVICE void move_row(const RowMoveTask &task) {
    DeviceMove move = task.moves[blockIdx.x];
    NormedRows source = {move.from, task.weight, task.epsilon, task.width};
    NormedRow<WHOLE> row(source, 0);
    await_inputs();
    row.read(task.width, [&](uint32_t i, float4 quad, bool) {
        store_quad<WHOLE>(move.to, own_column(i), task.width, quad);
    });
}

KERNEL(move_rows, RowMoveTask, ROW_THREADS, 4) {
    release_next();
    task.width % 4 == 0 ? move_row<true>(task) : move_row<false>(task);
}

// A block counts the clusters that are better than its own. Of equal scores the earlier is.
KERNEL(mask_clusters, MaskTask, ROW_THREADS, 4) {
    release_next();
    await_inputs();
    uint32_t cluster = blockIdx.x;
    const float *scores = task.scores + (size_t)blockIdx.y * gridDim.x;
    float own = scores[cluster];
    float betters = 0;
    for (uint32_t i = threadIdx.x; i < gridDim.x; i += ROW_THREADS) {
        betters += (i < cluster ? scores[i] >= own : scores[i] > own) ? 1.0F : 0.0F;
    }
    if (block_sum(betters) < (float)task.chosen) {
        return;
    }
    float *logits = task.logits + (size_t)blockIdx.y * gridDim.x * task.size;
    for (uint32_t i = threadIdx.x; i < task.size; i += ROW_THREADS) {
        logits[(uint32_t)task.tokens[(size_t)cluster * task.size + i]] = -INFINITY;
    }
}
