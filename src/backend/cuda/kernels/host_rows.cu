#include "backend/cuda/kernels/host_encoding.cuh"

KERNEL(move_words, MoveTask, HOST_THREADS, 1) {
    flush_denormals();
    release_next();
    await_inputs();
    size_t at = (size_t)blockIdx.x * HOST_THREADS + threadIdx.x;
    if (at < task.words && task.accumulate) {
        ((float *)task.to)[at] += ((const float *)task.from)[at];
    } else if (at < task.words) {
        ((uint32_t *)task.to)[at] = ((const uint32_t *)task.from)[at];
    }
}

KERNEL(send_scores, ScoresTask, HOST_THREADS, 1) {
    release_next();
    uint32_t at = blockIdx.x * HOST_THREADS + threadIdx.x;
    float scale = at < task.scale_count ? task.scales[at] : 0;
    await_inputs();
    if (at < task.score_count) {
        task.sent_scores[at] = task.scores[at];
    }
    if (at < task.scale_count) {
        task.sent_scales[at] = scale;
    }
}

KERNEL(quantize_rows, QuantizeTask, HOST_THREADS, 1) {
    flush_denormals();
    release_next();
    await_inputs();
    uint32_t column = (blockIdx.y * HOST_THREADS + threadIdx.x) * QUANTIZED_A_THREAD;
    bool real = column < task.out.columns;
    const float *row = task.values + (size_t)blockIdx.x * task.out.columns;
    float4 four = *(const float4 *)(row + (real ? column : 0));
    float values[QUANTIZED_A_THREAD] = {four.x, four.y, four.z, four.w};
    write_quantized(task.out, blockIdx.x, column, values, real);
}

KERNEL(sum_host_choices, ChoicesTask, HOST_THREADS, 1) {
    flush_denormals();
    release_next();
    await_inputs();
    uint32_t column = blockIdx.y * HOST_THREADS + threadIdx.x;
    if (column >= task.width) {
        return;
    }
    size_t first = (size_t)blockIdx.x * task.chosen;
    float sum = 0;
#pragma unroll 8
    for (uint32_t rank = 0; rank < task.chosen; rank++) {
        size_t choice = first + rank;
        sum = fmaf(task.results[choice * task.width + column], task.weights[choice], sum);
    }
    float *out = task.out + (size_t)blockIdx.x * task.width + column;
    *out = task.accumulate ? *out + sum : sum;
}
