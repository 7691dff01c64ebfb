// The operations that only drafting heads use.
#include "backend/cuda/device.h"

_Static_assert(sizeof(DeviceMove) == sizeof(RowMove), "a list of moves is copied as it is");

void cuda_move_rows(Backend *backend, const RowMove *moves, size_t count, size_t width, Norm norm) {
    static const char kind = 0;
    Cuda *cuda = cuda_of(backend);
    StepList list = step_list(cuda, (ListKey){moves, &kind, count}, count * sizeof *moves);
    if (list.unfilled) {
        memcpy(list.unfilled, moves, count * sizeof *moves);
    }
    RowMoveTask task = {list.device, norm.epsilon > 0 ? norm.weight : NULL, norm.epsilon,
                        (uint32_t)width};
    launch_move_rows(cuda, grid_of(count, 1, ROW_THREADS), &task);
}

void cuda_mask_clusters(Backend *backend, const Clusters *clusters, const float *scores,
                        size_t rows, float *logits) {
    MaskTask task = {.scores = scores,
                     .tokens = clusters->tokens,
                     .logits = logits,
                     .size = (uint32_t)clusters->size,
                     .chosen = (uint32_t)clusters->chosen};
    launch_mask_clusters(cuda_of(backend), grid_of(clusters->count, rows, ROW_THREADS), &task);
}
