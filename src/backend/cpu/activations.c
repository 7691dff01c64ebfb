#include "backend/cpu/activations.h"

#define ROWS_A_TASK 8

ActivationKind activation_kind(const Matrix *matrix) {
    WeightFormat format = matrix->format;
    if (format_multiplies_floats(format)) {
        return matrix_multiplies_bf16(matrix) ? ACTIVATIONS_ROUNDED : ACTIVATIONS_FLOAT;
    }
    size_t block = activation_block(format);
    return block == TINY_BLOCK    ? ACTIVATIONS_TINY_BLOCKS
           : block == SMALL_BLOCK ? ACTIVATIONS_SMALL_BLOCKS
                                  : ACTIVATIONS_LARGE_BLOCKS;
}

static size_t kind_block(ActivationKind kind) {
    return kind == ACTIVATIONS_TINY_BLOCKS    ? TINY_BLOCK
           : kind == ACTIVATIONS_SMALL_BLOCKS ? SMALL_BLOCK
                                              : LARGE_BLOCK;
}

size_t activations_row_size(ActivationKind kind, size_t columns) {
    if (activations_are_floats(kind)) {
        return columns * sizeof(float);
    }
    return size_div_up(columns, CHUNK_COLUMNS) * sizeof(Chunk);
}

void activations_write(const Kernels *kernels, const Activations *activations, size_t row,
                       size_t column, const float *values, size_t count) {
    if (activations_are_floats(activations->kind)) {
        float *out = (float *)activations->data + row * activations->columns + column;
        if (activations->kind == ACTIVATIONS_ROUNDED) {
            kernels->round_to_bf16(out, values, count);
        } else {
            memcpy(out, values, count * sizeof *out);
        }
        return;
    }
    size_t block = kind_block(activations->kind);
    for (size_t done = 0; done < count;) {
        size_t index = (column + done) / CHUNK_COLUMNS;
        size_t at = (column + done) % CHUNK_COLUMNS;
        size_t length = size_min(count - done, CHUNK_COLUMNS - at);
        Chunk *chunk = (Chunk *)activations->data + index * activations->rows + row;
        kernels->quantize(chunk->codes + at, chunk->blocks + at / block, values + done, length,
                          block);
        done += length;
    }
}

typedef struct {
    const Cpu *cpu;
    const Input *input;
    Activations out;
} Encoder;

static void encode_rows(const void *context, size_t task, size_t worker) {
    const Encoder *encoder = context;
    const Kernels *kernels = encoder->cpu->kernels;
    Norm norm = encoder->input->norm;
    size_t columns = encoder->out.columns;
    size_t end = size_min(encoder->out.rows, (task + 1) * ROWS_A_TASK);
    for (size_t row = task * ROWS_A_TASK; row < end; row++) {
        const float *values = encoder->input->values + row * columns;
        if (norm.weight) {
            float *normed = cpu_scratch(encoder->cpu, worker);
            kernels->normalize(normed, values, norm.weight, columns, norm.epsilon);
            values = normed;
        }
        activations_write(kernels, &encoder->out, row, 0, values, columns);
    }
}

void activations_encode(Cpu *cpu, const Input *input, const Matrix *const *matrices, size_t count,
                        Activations encoded[ACTIVATION_KINDS]) {
    memset(encoded, 0, ACTIVATION_KINDS * sizeof *encoded);
    for (size_t i = 0; i < count; i++) {
        ActivationKind kind = activation_kind(matrices[i]);
        if (!encoded[kind].data) {
            encoded[kind] = (Activations){kind, input->rows, matrices[i]->columns,
                                          cpu->areas[AREA_INPUTS + kind].memory};
            Encoder encoder = {cpu, input, encoded[kind]};
            thread_pool_run(cpu->pool, size_div_up(input->rows, ROWS_A_TASK), encode_rows,
                            &encoder);
        }
    }
}

void activations_rehearse(Cpu *cpu, const Input *input, const Matrix *matrix) {
    ActivationKind kind = activation_kind(matrix);
    cpu_need_area(cpu, AREA_INPUTS + kind,
                  input->rows * activations_row_size(kind, matrix->columns));
    cpu_need_scratch(cpu, matrix->columns);
}
