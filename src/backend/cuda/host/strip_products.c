#include "backend/cuda/host/strip_products.h"

#include "backend/cpu/layout.h"
#include "backend/cuda/rows.h"

static size_t block_of(WeightFormat format) {
    return format_multiplies_floats(format) ? 0 : activation_block(format);
}

static EncodedRows carve_rows(Carver *carver, size_t rows, size_t columns, size_t block) {
    size_t padded = size_round_up(columns, STAGE_COLUMNS);
    size_t stride = block ? padded + size_round_up(padded / block * sizeof(RowScale), STAGE_COLUMNS)
                          : columns * sizeof(float);
    return (EncodedRows){.data = carve(carver, size_mul(rows, stride)),
                         .columns = (uint32_t)columns,
                         .block = (uint32_t)block,
                         .stride = (uint32_t)stride,
                         .scales_offset = (uint32_t)padded};
}

static EncodedRows encode(Carver *carver, EncodedRows floats, size_t rows, size_t block) {
    if (block == 0) {
        return floats;
    }
    QuantizeTask task = {(const float *)floats.data,
                         carve_rows(carver, rows, floats.columns, block)};
    size_t parts = size_div_up(floats.columns, (size_t)HOST_THREADS * QUANTIZED_A_THREAD);
    launch_quantize_rows(carver->cuda, grid_of(rows, parts, HOST_THREADS), &task);
    return task.out;
}

MlpRows mlp_rows_prepare(Carver *carver, const GatedMlp *mlp, const Input *input,
                         size_t hidden_rows) {
    size_t width = mlp->gate.columns;
    EncodedRows normed = carve_rows(carver, input->rows, width, 0);
    cuda_encode_rows(carver->cuda, input, width, normed.data, width, true);
    size_t gate_block = block_of(mlp->gate.format);
    size_t up_block = block_of(mlp->up.format);
    EncodedRows gate = encode(carver, normed, input->rows, gate_block);
    EncodedRows up = up_block == gate_block ? gate : encode(carver, normed, input->rows, up_block);
    size_t down_block = block_of(mlp->down.format);
    return (MlpRows){{gate, up}, carve_rows(carver, hidden_rows, mlp->down.columns, down_block)};
}

static StripOperand operand_of(const Matrix *matrix, EncodedRows input) {
    WeightFormat format = matrix->format;
    bool has_groups = format.encoding != ENCODING_FLOAT;
    return (StripOperand){.strips = matrix->data,
                          .bias = matrix->bias,
                          .input = input,
                          .strip_size = (uint32_t)strip_size(matrix),
                          .group_size = has_groups ? (uint32_t)strip_group_size(format) : 0,
                          .codes_offset = (uint32_t)group_codes_offset(format),
                          .encoding = format.encoding,
                          .scalar = (uint16_t)format.scalar,
                          .rounds_inputs = matrix_multiplies_bf16(matrix),
                          .bits = (uint16_t)format.bits,
                          .group = (uint16_t)format.group};
}

static bool is_common(const StripOperand *operand) {
    return operand->encoding == ENCODING_AFFINE && operand->bits == 4 &&
           operand->group == LARGE_BLOCK && operand->scalar != SCALAR_F32;
}

static void launch_strips(Cuda *cuda, StripTask *task, size_t pairs) {
    size_t tiles = 0;
    for (size_t i = 0; i < task->spans.count; i++) {
        tiles += size_div_up(task->spans.at[i].count, STRIP_TILE_ROWS);
    }
    memcpy(task->e2m1_codes, E2M1_CODES, sizeof task->e2m1_codes);
    Grid grid = grid_of(tiles, pairs, STRIP_THREADS);
    grid.shared_size = STRIP_SHARED_SIZE;
    if (is_common(&task->operands[0]) && is_common(&task->operands[1])) {
        launch_multiply_common_strips(cuda, grid, task);
    } else {
        launch_multiply_any_strips(cuda, grid, task);
    }
}

void launch_hidden(Cuda *cuda, const GatedMlp *mlp, size_t first, const MlpRows *rows,
                   const RowSpans *spans) {
    StripTask task = {.operands = {operand_of(&mlp->gate, rows->inputs[EXPERT_GATE]),
                                   operand_of(&mlp->up, rows->inputs[EXPERT_UP])},
                      .out = rows->hidden,
                      .spans = *spans,
                      .first_output = (uint32_t)first,
                      .outputs = (uint32_t)mlp->gate.rows,
                      .gated = true,
                      .nonlinearity = (uint16_t)mlp->nonlinearity};
    launch_strips(cuda, &task, strip_count(&mlp->gate));
}

void launch_down(Cuda *cuda, const Matrix *down, size_t first, const MlpRows *rows,
                 const RowSpans *spans, Destination out, size_t width) {
    StripOperand operand = operand_of(down, rows->hidden);
    StripTask task = {.operands = {operand, operand},
                      .out = {.data = (uint8_t *)out.values,
                              .columns = (uint32_t)width,
                              .stride = (uint32_t)(width * sizeof(float))},
                      .spans = *spans,
                      .first_output = (uint32_t)first,
                      .outputs = (uint32_t)down->rows,
                      .accumulate = out.accumulate};
    launch_strips(cuda, &task, size_div_up(strip_count(down), 2));
}
