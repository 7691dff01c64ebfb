#include "backend/cuda/kernels/arithmetic.cuh"
#include "backend/cuda/kernels/rows.h"

// A thread keeps so many of its columns in registers. A decode step waits for every trip to memory,
// and this leaves one between a row's arrival and its result.
#define HELD 8

struct NormedRow {
    const NormedRows &rows;
    const float *values;
    float held[HELD];
    float weights[HELD];
    float factor;

    MEMBER static uint32_t column(uint32_t i) {
        return threadIdx.x + i * blockDim.x;
    }

    MEMBER float weight_at(uint32_t at) const {
        return rows.weight && rows.epsilon > 0 && at < rows.width ? rows.weight[at] : 1.0F;
    }

    MEMBER float value_at(uint32_t at) const {
        return at < rows.width ? values[at] : 0.0F;
    }

    MEMBER explicit NormedRow(const NormedRows &all)
        : rows(all), values(all.values + (size_t)blockIdx.x * all.width) {
#pragma unroll
        for (uint32_t i = 0; i < HELD; i++) {
            weights[i] = weight_at(column(i));
        }
    }

    MEMBER void read() {
        float squares = 0;
#pragma unroll
        for (uint32_t i = 0; i < HELD; i++) {
            held[i] = value_at(column(i));
            squares = fmaf(held[i], held[i], squares);
        }
        for (uint32_t at = column(HELD); at < rows.width; at += blockDim.x) {
            squares = fmaf(values[at], values[at], squares);
        }
        factor = rows.epsilon > 0 ? inverse_rms(block_sum(squares), rows.width, rows.epsilon) : 1;
    }

    MEMBER float normed_held(uint32_t i) const {
        return held[i] * factor * weights[i];
    }

    MEMBER float normed_at(uint32_t at) const {
        return value_at(at) * factor * weight_at(at);
    }
};

DEVICE void write_encoded(const EncodeTask &task, uint32_t column, float value) {
    size_t at = (size_t)blockIdx.x * task.stride + column;
    if (task.exact) {
        ((float *)task.out)[at] = value;
    } else {
        ((uint16_t *)task.out)[at] = (uint16_t)pack_bf16(value, 0);
    }
}

KERNEL(encode_rows, EncodeTask, ROW_MOST_THREADS, 1) {
    release_next();
    NormedRow row(task.input);
    await_inputs();
    row.read();
#pragma unroll
    for (uint32_t i = 0; i < HELD; i++) {
        if (row.column(i) < task.stride) {
            write_encoded(task, row.column(i), row.normed_held(i));
        }
    }
    for (uint32_t at = row.column(HELD); at < task.stride; at += blockDim.x) {
        write_encoded(task, at, row.normed_at(at));
    }
}

KERNEL(sum_rows, SumTask, ROW_MOST_THREADS, 1) {
    release_next();
    NormedRow row(task.term);
    uint32_t width = task.term.width;
    float factor = task.factor * (task.scalar ? *task.scalar : 1.0F);
    float *out = task.out + (size_t)blockIdx.x * width;
    await_inputs();
    float before[HELD];
#pragma unroll
    for (uint32_t i = 0; i < HELD; i++) {
        before[i] = task.accumulate && row.column(i) < width ? out[row.column(i)] : 0.0F;
    }
    float gate = task.gates ? task.gates[blockIdx.x] : 0.0F;
    row.read();
    gate = task.gates ? nonlinear(gate, NONLINEAR_SIGMOID) : 1.0F;
#pragma unroll
    for (uint32_t i = 0; i < HELD; i++) {
        if (row.column(i) < width) {
            out[row.column(i)] = fmaf(row.normed_held(i), gate, before[i]) * factor;
        }
    }
    for (uint32_t at = row.column(HELD); at < width; at += blockDim.x) {
        out[at] = fmaf(row.normed_at(at), gate, task.accumulate ? out[at] : 0.0F) * factor;
    }
}

// A row may be read for one place and overwritten for the next, so a thread takes them in order.
KERNEL(keep_rows, KeepTask, ROW_MOST_THREADS, 1) {
    release_next();
    await_inputs();
    uint32_t column = blockIdx.x * blockDim.x + threadIdx.x;
    for (size_t row = 0; column < task.width && row < task.count; row++) {
        task.values[row * task.width + column] =
            task.values[(size_t)task.kept[row] * task.width + column];
    }
}
