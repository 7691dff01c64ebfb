// Projections and gated MLPs.
#include "backend/cuda/mlp.h"
#include "backend/cuda/product_launch.h"
#include "backend/cuda/rows.h"

_Static_assert(PRODUCT_MATRICES == PROJECTION_MAX_MATRICES, "a projection is one launch");

static size_t input_stride(const Matrix *matrix) {
    return matrix_blocks(matrix) * BLOCK_COLUMNS;
}

static void *carve_input(Carver *scratch, const Matrix *matrix, size_t tokens, bool exact) {
    return carve(scratch,
                 size_mul(tokens * input_stride(matrix), exact ? sizeof(float) : sizeof(uint16_t)));
}

static void *encode(Carver *scratch, const Input *input, const Matrix *matrix, bool exact) {
    void *encoded = carve_input(scratch, matrix, input->rows, exact);
    cuda_encode_rows(scratch->cuda, input, matrix->columns, encoded, input_stride(matrix), exact);
    return encoded;
}

// F32 matrices and the others are a launch each. An output may be the input, so both encode first.
void cuda_project(Backend *backend, const Projection *projection) {
    Cuda *cuda = cuda_of(backend);
    Carver scratch = {cuda, AREA_SCRATCH, 0};
    ProductTask base = {.tokens = (uint32_t)projection->input.rows,
                        .accumulate = projection->accumulate,
                        .soft_cap = projection->soft_cap,
                        .gated = projection->gated,
                        .gated_stride = projection->gated_stride};
    ProductTask tasks[2] = {base, base};
    for (size_t i = 0; i < projection->count; i++) {
        const Matrix *matrix = projection->matrices[i];
        bool exact = matrix_is_exact(matrix);
        if (tasks[exact].count == 0) {
            tasks[exact].input = encode(&scratch, &projection->input, matrix, exact);
        }
        product_add_matrix(cuda, &tasks[exact], matrix, projection->outputs[i]);
    }
    for (size_t exact = 0; exact < 2; exact++) {
        if (tasks[exact].count > 0) {
            product_launch(scratch, &tasks[exact], exact);
        }
    }
}

void mlp_launch(Carver scratch, const GatedMlp *mlp, const Input *input, const ProductTask *base,
                Destination out) {
    bool exact =
        matrix_is_exact(&mlp->gate) || matrix_is_exact(&mlp->up) || matrix_is_exact(&mlp->down);
    ProductTask pair = *base;
    pair.input = encode(&scratch, input, &mlp->gate, exact);
    pair.input_divisor = (uint32_t)(base->tokens / input->rows);
    pair.paired = true;
    pair.nonlinearity = mlp->nonlinearity;
    pair.hidden_stride = (uint32_t)input_stride(&mlp->down);
    void *hidden = carve_input(&scratch, &mlp->down, base->tokens, exact);
    product_add_matrix(scratch.cuda, &pair, &mlp->gate, hidden);
    product_add_matrix(scratch.cuda, &pair, &mlp->up, NULL);
    product_launch(scratch, &pair, exact);

    ProductTask down = *base;
    down.input = hidden;
    down.accumulate = out.accumulate;
    product_add_matrix(scratch.cuda, &down, &mlp->down, out.values);
    product_launch(scratch, &down, exact);
}

void cuda_run_mlp(Backend *backend, const GatedMlp *mlp, const Input *input, Destination out) {
    ProductTask base = {.tokens = (uint32_t)input->rows};
    mlp_launch((Carver){cuda_of(backend), AREA_SCRATCH, 0}, mlp, input, &base, out);
}
