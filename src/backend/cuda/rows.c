// Operations that take each row by itself and need no product.
#include "backend/cuda/rows.h"

static NormedRows normed_rows(const Input *input, size_t width) {
    Norm norm = input->norm;
    return (NormedRows){input->values, norm.epsilon > 0 ? norm.weight : NULL, norm.epsilon,
                        (uint32_t)width};
}

void cuda_encode_rows(Cuda *cuda, const Input *input, size_t width, void *out, size_t stride,
                      bool exact) {
    EncodeTask task = {normed_rows(input, width), out, (uint32_t)stride, exact};
    launch_encode_rows(cuda, grid_of(input->rows, 1, ROW_THREADS), &task);
}

void cuda_sum_rows(Backend *backend, const RowSum *sum) {
    SumTask task = {.term = normed_rows(&sum->term, sum->width),
                    .out = sum->out.values,
                    .gates = sum->gates,
                    .scalar = sum->scalar,
                    .factor = sum->factor,
                    .accumulate = sum->out.accumulate};
    launch_sum_rows(cuda_of(backend), grid_of(sum->term.rows, 1, ROW_THREADS), &task);
}

void cuda_keep_rows(Backend *backend, float *values, size_t width, const uint32_t *kept,
                    size_t count) {
    static const char kind = 0;
    if (count == 0 || kept[count - 1] == count - 1) {
        return;
    }
    Cuda *cuda = cuda_of(backend);
    StepList list = step_list(cuda, (ListKey){kept, &kind, count}, count * sizeof *kept);
    if (list.unfilled) {
        memcpy(list.unfilled, kept, count * sizeof *kept);
    }
    KeepTask task = {values, list.device, (uint32_t)width, (uint32_t)count};
    launch_keep_rows(cuda, grid_of(size_div_up(width, ROW_THREADS), 1, ROW_THREADS), &task);
}
