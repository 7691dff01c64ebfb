#include "backend/cuda/host/uploaded_mlp.h"

#include "backend/cpu/layout.h"
#include "backend/cuda/host/strip_products.h"

// The pieces of the first half come first.
typedef struct {
    size_t hidden_strips; // A piece.
    size_t down_strips;
    size_t hidden_count;
    size_t count;
} Division;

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

// Into three equal pieces, if the card can spare slots of that size.
static Division divide(Cuda *cuda, const GatedMlp *mlp) {
    size_t hidden = strip_count(&mlp->gate);
    size_t down = strip_count(&mlp->down);
    size_t pair_size = uploaded_strip_size(&mlp->gate) + uploaded_strip_size(&mlp->up);
    Division division = {
        .hidden_strips = uploads_divide(cuda, hidden, pair_size, size_div_up(hidden, 2)),
        .down_strips = uploads_divide(cuda, down, uploaded_strip_size(&mlp->down), down)};
    division.hidden_count = size_div_up(hidden, division.hidden_strips);
    division.count = division.hidden_count + size_div_up(down, division.down_strips);
    return division;
}

static MlpPiece upload_piece(Cuda *cuda, const GatedMlp *mlp, Division division, size_t index) {
    MlpPiece piece = {.slot = slot_open(cuda), .part = *mlp};
    if (index < division.hidden_count) {
        size_t strips = division.hidden_strips;
        size_t up_offset = strips * uploaded_strip_size(&mlp->gate);
        piece.first = index * strips * STRIP;
        piece.part.gate = upload_strips(cuda, piece.slot, 0, &mlp->gate, piece.first, strips);
        piece.part.up = upload_strips(cuda, piece.slot, up_offset, &mlp->up, piece.first, strips);
    } else {
        size_t strips = division.down_strips;
        piece.first = (index - division.hidden_count) * strips * STRIP;
        piece.part.down = upload_strips(cuda, piece.slot, 0, &mlp->down, piece.first, strips);
    }
    return piece;
}

// The kernels are made for many rows. They beat the CPU on a few only if the weights are large.
bool mlp_uploads_whole(Cuda *cuda, const GatedMlp *mlp) {
    size_t down_size = strip_count(&mlp->down) * strip_size(&mlp->down);
    return down_size >= uploads_largest_piece(cuda) / 8 && divide(cuda, mlp).count == UPLOAD_SLOTS;
}

WholeUpload mlp_upload_whole(Cuda *cuda, const GatedMlp *mlp) {
    Division division = divide(cuda, mlp);
    WholeUpload upload;
    for (size_t i = 0; i < UPLOAD_SLOTS; i++) {
        upload.pieces[i] = upload_piece(cuda, mlp, division, i);
    }
    return upload;
}

void run_uploaded_mlp(Cuda *cuda, const GatedMlp *mlp, const WholeUpload *ready, const Input *input,
                      Destination out) {
    Carver carver = {cuda, AREA_SCRATCH, 0};
    MlpRows rows = mlp_rows_prepare(&carver, mlp, input, input->rows);
    RowSpans all = {.count = 1, .at = {{0, (uint32_t)input->rows}}};
    Division division = divide(cuda, mlp);
    for (size_t i = 0; !cuda->rehearses && i < division.count; i++) {
        MlpPiece piece = ready ? ready->pieces[i] : upload_piece(cuda, mlp, division, i);
        slot_use(cuda, piece.slot);
        if (i < division.hidden_count) {
            launch_hidden(cuda, &piece.part, piece.first, &rows, &all);
        } else {
            launch_down(cuda, &piece.part.down, piece.first, &rows, &all, out, mlp->down.rows);
        }
        slot_close(cuda, piece.slot);
    }
}
