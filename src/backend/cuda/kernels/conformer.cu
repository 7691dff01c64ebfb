// The audio tower's kernels on neighbouring rows. None writes what another thread reads.
#include "backend/cuda/kernels/arithmetic.cuh"
#include "backend/cuda/kernels/towers.h"

#define SIDE 3
#define POINTS (SIDE * SIDE)

KERNEL(unfold, UnfoldTask, ROW_THREADS, 4) {
    release_next();
    await_inputs();
    uint32_t channels = task.channels;
    float *out = task.out + ((size_t)blockIdx.y * gridDim.x + blockIdx.x) * POINTS * channels;
    for (uint32_t i = threadIdx.x; i < POINTS * channels; i += ROW_THREADS) {
        uint32_t point = task.channels_first ? i % POINTS : i / channels;
        uint32_t channel = task.channels_first ? i / POINTS : i % channels;
        // Before the first line or column, these wrap around to beyond the last.
        uint32_t y = 2 * blockIdx.y + point / SIDE - task.pads_top;
        uint32_t x = 2 * blockIdx.x + point % SIDE - 1;
        bool is_inside = y < task.height && x < task.width;
        out[i] = is_inside ? task.picture[((size_t)y * task.width + x) * channels + channel] : 0.0F;
    }
}

KERNEL(convolve_gated, ConvolutionTask, ROW_THREADS, 4) {
    release_next();
    await_inputs();
    size_t width = task.width;
    for (uint32_t column = threadIdx.x; column < width; column += ROW_THREADS) {
        float sum = 0;
        for (uint32_t back = 0; back < min(task.taps, blockIdx.x + 1); back++) {
            const float *input = task.input + 2 * width * (blockIdx.x - back) + column;
            float value = input[0] * nonlinear(input[width], NONLINEAR_SIGMOID);
            sum = fmaf(value, task.weights[(task.taps - 1 - back) * width + column], sum);
        }
        task.out[blockIdx.x * width + column] = sum;
    }
}

DEVICE float softplus(float x) {
    return x > 30 ? x : log1pf(expf(x));
}

// Lane d gets the score of the row d before the block's. `at` is where the head starts in a row.
DEVICE float score_window(const LocalTask &task, size_t at, uint32_t count) {
    size_t width = (size_t)task.heads * task.head_size;
    float own = 0;
    for (uint32_t first = 0; first < task.head_size; first += WARP_LANES) {
        // A lane past the head repeats its last column, with no weight.
        uint32_t i = min(first + lane_index(), task.head_size - 1);
        float scale = first + lane_index() == i ? softplus(task.query_scales[i]) : 0.0F;
        float query = task.queries[blockIdx.x * width + at + i] * scale * task.query_factor;
        for (uint32_t distance = 0; distance < count; distance++) {
            float key = fmaf(task.keys[(blockIdx.x - distance) * width + at + i], task.key_factor,
                             task.distance_keys[distance * width + at + i]);
            float sum = warp_sum(query * key);
            own += lane_index() == distance ? sum : 0.0F;
        }
    }
    return task.cap * tanhf(own / task.cap);
}

DEVICE float warp_softmax(float score) {
    float largest = score;
    for (int distance = WARP_LANES / 2; distance > 0; distance /= 2) {
        largest = fmaxf(largest, __shfl_xor_sync(ALL_LANES, largest, distance));
    }
    float weight = fast_exp2((score - largest) * LOG2_E);
    return weight / warp_sum(weight);
}

KERNEL(attend_locally, LocalTask, ROW_THREADS, 4) {
    release_next();
    await_inputs();
    uint32_t head = blockIdx.y * (ROW_THREADS / WARP_LANES) + warp_index();
    if (head >= task.heads) {
        return;
    }
    size_t width = (size_t)task.heads * task.head_size;
    size_t at = (size_t)head * task.head_size;
    uint32_t count = min(task.window, blockIdx.x + 1);
    float score = score_window(task, at, count);
    float weight = warp_softmax(lane_index() < count ? score : -INFINITY);
    for (uint32_t first = 0; first < task.head_size; first += WARP_LANES) {
        uint32_t i = min(first + lane_index(), task.head_size - 1);
        float sum = 0;
        for (uint32_t distance = 0; distance < count; distance++) {
            sum = fmaf(__shfl_sync(ALL_LANES, weight, (int)distance),
                       task.values[(blockIdx.x - distance) * width + at + i], sum);
        }
        if (first + lane_index() == i) {
            task.out[blockIdx.x * width + at + i] = sum;
        }
    }
}
