// A piece of a dense MLP is some strips of `gate` with those of `up`, or some strips of `down`.
#include "backend/cpu/layout.h"
#include "backend/cuda/host/uploaded.h"

static size_t uploaded_strip_size(const Matrix *matrix) {
    return strip_size(matrix) + STRIP * sizeof *matrix->bias;
}

// Up to `strips` from row `first` on, as a matrix at `offset` in the slot.
static Matrix upload_strips(Cuda *cuda, Slot slot, size_t offset, const Matrix *matrix,
                            size_t first, size_t strips) {
    Matrix part = *matrix;
    part.rows = size_min(strips * STRIP, matrix->rows - first);
    part.data = slot.memory + offset;
    size_t size = strip_count(&part) * strip_size(matrix);
    slot_fill(cuda, slot, offset, strip_at(matrix, first / STRIP), size);
    if (matrix->bias) {
        part.bias = (float *)(slot.memory + offset + size);
        slot_fill(cuda, slot, offset + size, matrix->bias + first, part.rows * sizeof *part.bias);
    }
    return part;
}

static void write_hidden(Cuda *cuda, const GatedMlp *mlp, const MlpRows *rows,
                         const RowSpans *all) {
    size_t gate_size = uploaded_strip_size(&mlp->gate);
    size_t strips = uploads_divide(cuda, strip_count(&mlp->gate),
                                   gate_size + uploaded_strip_size(&mlp->up), SIZE_MAX);
    for (size_t first = 0; !cuda->rehearses && first < mlp->gate.rows; first += strips * STRIP) {
        Slot slot = slot_open(cuda);
        GatedMlp part = *mlp;
        part.gate = upload_strips(cuda, slot, 0, &mlp->gate, first, strips);
        part.up = upload_strips(cuda, slot, strips * gate_size, &mlp->up, first, strips);
        slot_use(cuda, slot);
        launch_hidden(cuda, &part, first, rows, all);
        slot_close(cuda, slot);
    }
}

static void write_result(Cuda *cuda, const Matrix *down, const MlpRows *rows, const RowSpans *all,
                         Destination out) {
    size_t strips = uploads_divide(cuda, strip_count(down), uploaded_strip_size(down), SIZE_MAX);
    for (size_t first = 0; !cuda->rehearses && first < down->rows; first += strips * STRIP) {
        Slot slot = slot_open(cuda);
        Matrix part = upload_strips(cuda, slot, 0, down, first, strips);
        slot_use(cuda, slot);
        launch_down(cuda, &part, first, rows, all, out, down->rows);
        slot_close(cuda, slot);
    }
}

void run_uploaded_mlp(Cuda *cuda, const GatedMlp *mlp, const Input *input, Destination out) {
    Carver carver = {cuda, AREA_SCRATCH, 0};
    MlpRows rows = mlp_rows_prepare(&carver, mlp, input, input->rows);
    RowSpans all = {.count = 1, .at = {{0, (uint32_t)input->rows}}};
    write_hidden(cuda, mlp, &rows, &all);
    write_result(cuda, &mlp->down, &rows, &all, out);
}
