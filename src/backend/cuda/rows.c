// Operations that take each row by itself and need no product.
#include "backend/cuda/rows.h"

#define COLUMNS_A_THREAD 8
#define KEEP_THREADS 256

// A norm's sum depends on the number of threads, so that depends on the width alone.
static Grid row_grid(size_t rows, size_t width) {
    size_t threads = size_round_up(size_div_up(width, COLUMNS_A_THREAD), WARP_LANES);
    return grid_of(rows, 1, size_min(threads, ROW_MOST_THREADS));
}

static NormedRows normed_rows(const Input *input, size_t width) {
    return (NormedRows){input->values, input->norm.weight, input->norm.epsilon, (uint32_t)width};
}

void cuda_encode_rows(Cuda *cuda, const Input *input, size_t width, void *out, size_t stride,
                      bool exact) {
    EncodeTask task = {normed_rows(input, width), out, (uint32_t)stride, exact};
    launch_encode_rows(cuda, row_grid(input->rows, width), &task);
}

void cuda_sum_rows(Backend *backend, const RowSum *sum) {
    SumTask task = {.term = normed_rows(&sum->term, sum->width),
                    .out = sum->out.values,
                    .gates = sum->gates,
                    .scalar = sum->scalar,
                    .factor = sum->factor,
                    .accumulate = sum->out.accumulate};
    launch_sum_rows(cuda_of(backend), row_grid(sum->term.rows, sum->width), &task);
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
    launch_keep_rows(cuda, grid_of(size_div_up(width, KEEP_THREADS), 1, KEEP_THREADS), &task);
}
