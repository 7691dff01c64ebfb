#include "backend/cpu/strip_product.h"

void multiply_strip(const Cpu *cpu, size_t worker, const Matrix *matrix, size_t strip,
                    const Activations inputs[ACTIVATION_KINDS], Band band, float *sums) {
    memset(sums, 0, band.rows * STRIP * sizeof *sums);
    for (size_t row = 0; matrix->bias && row < band.rows; row++) {
        memcpy(sums + row * STRIP, matrix->bias + strip * STRIP,
               strip_outputs(matrix, strip) * sizeof *sums);
    }
    const Activations *input = &inputs[activation_kind(matrix)];
    if (activations_are_floats(input->kind)) {
        FloatProduct product = {.strip = strip_at(matrix, strip),
                                .scalar = matrix->format.scalar,
                                .columns = matrix->columns,
                                .input = (const float *)input->data + band.first * input->columns,
                                .input_stride = input->columns,
                                .rows = band.rows,
                                .sums = sums,
                                .sums_stride = STRIP,
                                .mxfp8 = matrix->format.encoding == ENCODING_MXFP8,
                                .all_bf16 = input->kind == ACTIVATIONS_ROUNDED};
        cpu->kernels->multiply_float(&product, cpu_stage(cpu, worker));
    } else {
        AffineProduct product = {.strip = strip_at(matrix, strip),
                                 .format = matrix->format,
                                 .columns = matrix->columns,
                                 .input = (const Chunk *)input->data + band.first,
                                 .chunk_stride = input->rows,
                                 .rows = band.rows,
                                 .sums = sums};
        cpu->kernels->multiply_affine(&product, cpu_stage(cpu, worker));
    }
}
