#include "backend/cuda/kernels/rows.cuh"

template <bool WHOLE> DEVICE void encode_row(const EncodeTask &task) {
    NormedRow<WHOLE> row(task.input, blockIdx.x);
    size_t start = (size_t)blockIdx.x * task.stride;
    await_inputs();
    row.read(task.stride, [&](uint32_t i, float4 quad, bool) {
        if (task.exact) {
            store_quad<WHOLE>((float *)task.out + start, own_column(i), task.stride, quad);
        } else {
            store_bf16_quad((uint16_t *)task.out + start + own_column(i), quad);
        }
    });
}

KERNEL(encode_rows, EncodeTask, ROW_THREADS, 4) {
    release_next();
    task.input.width % 4 == 0 ? encode_row<true>(task) : encode_row<false>(task);
}

template <bool WHOLE> DEVICE void sum_row(const SumTask &task) {
    NormedRow<WHOLE> row(task.term, blockIdx.x);
    uint32_t width = task.term.width;
    uint32_t kept_width = task.accumulate ? width : 0;
    float factor = task.factor * (task.scalar ? *task.scalar : 1.0F);
    float *out = task.out + (size_t)blockIdx.x * width;
    await_inputs();
    float4 held[HELD_QUADS];
#pragma unroll
    for (uint32_t i = 0; i < HELD_QUADS; i++) {
        held[i] = load_quad<WHOLE>(out, own_column(i), kept_width);
    }
    float score = task.gates ? task.gates[blockIdx.x] : 0.0F;
    row.read(width, [&](uint32_t i, float4 term, bool is_held) {
        float gate = task.gates ? nonlinear(score, NONLINEAR_SIGMOID) : 1.0F;
        float4 sum = is_held ? held[i] : load_quad<WHOLE>(out, own_column(i), kept_width);
        store_quad<WHOLE>(
            out, own_column(i), width,
            make_float4(fmaf(term.x, gate, sum.x) * factor, fmaf(term.y, gate, sum.y) * factor,
                        fmaf(term.z, gate, sum.z) * factor, fmaf(term.w, gate, sum.w) * factor));
    });
}

KERNEL(sum_rows, SumTask, ROW_THREADS, 4) {
    release_next();
    task.term.width % 4 == 0 ? sum_row<true>(task) : sum_row<false>(task);
}

// A row may be read for one place and overwritten for the next, so a thread takes them in order.
KERNEL(keep_rows, KeepTask, ROW_THREADS, 1) {
    release_next();
    await_inputs();
    uint32_t column = blockIdx.x * blockDim.x + threadIdx.x;
    for (size_t row = 0; column < task.width && row < task.count; row++) {
        task.values[row * task.width + column] =
            task.values[(size_t)task.kept[row] * task.width + column];
    }
}
