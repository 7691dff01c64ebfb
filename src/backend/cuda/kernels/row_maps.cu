// The towers' kernels that need no product. A thread reads and writes only its own columns.
#include "backend/cuda/kernels/arithmetic.cuh"
#include "backend/cuda/kernels/towers.h"
#include "backend/curve.h"

DEVICE float find_mean(const float *row, uint32_t width) {
    float sum = 0;
    for (uint32_t column = threadIdx.x; column < width; column += ROW_THREADS) {
        sum += row[column];
    }
    sum = block_sum(sum);
    __syncthreads();
    return sum / (float)width;
}

DEVICE float shifted(const MapTask &task, const float *row, uint32_t column, float mean) {
    return row[column] - mean - (task.offset ? task.offset[column] : 0.0F);
}

DEVICE float find_factor(const MapTask &task, const float *row, float mean) {
    float squares = 0;
    for (uint32_t column = threadIdx.x; column < task.input.width; column += ROW_THREADS) {
        float value = shifted(task, row, column, mean);
        squares = fmaf(value, value, squares);
    }
    return inverse_rms(block_sum(squares), task.input.width, task.input.epsilon);
}

DEVICE float bent(float x, uint32_t curve) {
    if (curve == CURVE_EXACT_GELU) {
        return 0.5F * x * (1.0F + erff(x * 0.707106781F));
    }
    if (curve == CURVE_GELU || curve == CURVE_SILU) {
        return nonlinear(x, curve == CURVE_GELU ? NONLINEAR_GELU : NONLINEAR_SILU);
    }
    return curve == CURVE_RELU && x < 0 ? 0.0F : x;
}

// A NaN stays.
DEVICE float clamped(float x, float low, float high) {
    return x < low ? low : x > high ? high : x;
}

KERNEL(map_rows, MapTask, ROW_THREADS, 4) {
    release_next();
    await_inputs();
    uint32_t width = task.input.width;
    const float *row = task.input.values + (size_t)blockIdx.x * width;
    float *out = task.out + (size_t)blockIdx.x * width;
    float mean = task.centres ? find_mean(row, width) : 0.0F;
    float factor = task.input.epsilon > 0 ? find_factor(task, row, mean) : 1.0F;
    float low = task.low ? *task.low : -INFINITY;
    float high = task.high ? *task.high : INFINITY;
    for (uint32_t column = threadIdx.x; column < width; column += ROW_THREADS) {
        float value = shifted(task, row, column, mean) * factor;
        value *= task.input.weight ? task.input.weight[column] : 1.0F;
        value = bent(value + (task.bias ? task.bias[column] : 0.0F), task.curve);
        value *= task.factors ? task.factors[blockIdx.x * task.factor_stride + column] : 1.0F;
        out[column] = clamped(value * task.factor, low, high);
    }
}

KERNEL(mix_rows, MixTask, ROW_THREADS, 4) {
    release_next();
    await_inputs();
    const DeviceTap *taps = task.taps + (size_t)blockIdx.x * task.taps_each;
    float *out = task.out + (size_t)blockIdx.x * task.width;
    for (uint32_t column = threadIdx.x; column < task.width; column += ROW_THREADS) {
        float sum = task.accumulate ? out[column] : 0.0F;
        for (uint32_t i = 0; i < task.taps_each; i++) {
            sum = fmaf(task.table[(size_t)taps[i].row * task.width + column], taps[i].weight, sum);
        }
        out[column] = sum;
    }
}
