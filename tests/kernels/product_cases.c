#include "kernels/product_cases.h"

#include "base/small_floats.h"
#include "kernels/draw.h"

// The case's format, with whatever it leaves open.
static WeightFormat draw_format(Trial *trial, const KernelCase *self) {
    WeightFormat format = self->format;
    if (format.encoding == ENCODING_AFFINE) {
        format.scalar = (ScalarType)size_or(trial, SCALAR_BF16, SCALAR_F32, SCALAR_BF16);
        format.group = (size_t)32 << size_or(trial, 1, 0, 2);
    } else if (format.encoding != ENCODING_FLOAT) {
        format = mode_format(format.encoding);
    }
    return format;
}

static size_t draw_columns(Trial *trial, WeightFormat format, size_t typical, size_t most) {
    size_t group = format.encoding == ENCODING_FLOAT ? 1 : format.group;
    return group * size_or(trial, typical / group, 1, most / group);
}

// Up to `few` rows take other paths than more do.
static size_t draw_row_count(Trial *trial, const KernelCase *self, size_t few) {
    if (self->rows == 1) {
        return 1;
    }
    return self->rows <= few ? size_or(trial, self->rows, 2, few)
                             : size_or(trial, self->rows, few + 1, 4 * few + 3);
}

// Which NaN a sum ends with is not specified.
static void avoid_e4m3_nan(uint8_t *bytes, size_t count) {
    for (size_t i = 0; i < count; i++) {
        bytes[i] -= (bytes[i] & 0x7F) == 0x7F;
    }
}

static void draw_scales(Trial *trial, WeightFormat format, uint8_t *group) {
    if (format.encoding == ENCODING_AFFINE) {
        fill(trial, format.scalar, group, 2 * STRIP, 0.01F);
    } else if (format.encoding == ENCODING_NVFP4) {
        avoid_e4m3_nan(group, STRIP);
    } else {
        for (size_t lane = 0; lane < STRIP; lane++) {
            bool tiny = size_or(trial, 1, 0, 20) == 0;
            group[lane] = (uint8_t)(tiny ? between(trial, 0, 2) : E8M0_BIAS - between(trial, 0, 9));
        }
    }
}

// With `extreme`, every product is as large as it can be, which finds sums that saturate.
static const uint8_t *draw_strip(Trial *trial, WeightFormat format, size_t columns, bool extreme) {
    Matrix matrix = {.format = format, .columns = columns};
    uint8_t *strip = draw_bytes(trial, strip_size(&matrix));
    if (format.encoding == ENCODING_FLOAT) {
        fill(trial, format.scalar, strip, columns * STRIP, 0.01F);
        return strip;
    }
    for (size_t index = 0; index < columns / format.group; index++) {
        uint8_t *group = strip + index * strip_group_size(format);
        uint8_t *codes = group + group_codes_offset(format);
        size_t size = strip_group_size(format) - group_codes_offset(format);
        draw_scales(trial, format, group);
        if (format.encoding == ENCODING_MXFP8) {
            avoid_e4m3_nan(codes, size);
        } else if (extreme) {
            memset(codes, format.encoding == ENCODING_AFFINE ? 0xFF : 0x77, size);
        }
    }
    return strip;
}

void draw_float_product(Trial *trial, const KernelCase *self) {
    FloatProduct *product = &trial->floats;
    WeightFormat format = draw_format(trial, self);
    product->scalar = format.scalar;
    product->mxfp8 = format.encoding == ENCODING_MXFP8;
    product->rows = draw_row_count(trial, self, 6);
    product->columns = draw_columns(trial, format, 1024, 160);
    product->input_stride = product->columns + size_or(trial, 0, 0, 3);
    product->sums_stride = STRIP * size_or(trial, 1, 1, 2);
    product->strip = draw_strip(trial, format, product->columns, false);
    product->input = draw_floats(trial, product->rows * product->input_stride, 1);
    product->sums = draw_floats(trial, product->rows * product->sums_stride, 1);
    trial->work = 2.0 * (double)(product->rows * product->columns * STRIP);
}

// Some sums and products are so small that they are flushed to zero.
void draw_rounded_product(Trial *trial, const KernelCase *self) {
    draw_float_product(trial, self);
    FloatProduct *product = &trial->floats;
    size_t count = product->rows * product->input_stride;
    bool is_tiny = size_or(trial, 1, 0, 4) == 0;
    float *input = draw_floats(trial, count, is_tiny ? 1e-35F : 1);
    for (size_t i = 0; i < count; i++) {
        input[i] = f32_from_bits(f32_to_bits(input[i]) & 0xFFFF0000);
    }
    product->input = input;
    product->sums = draw_floats(trial, product->rows * product->sums_stride, is_tiny ? 1e-37F : 1);
    product->all_bf16 = true;
}

void call_float_product(Trial *trial, const Kernels *kernels) {
    kernels->multiply_float(&trial->floats, trial->stage);
}

static const Chunk *draw_chunks(Trial *trial, size_t count, size_t block, bool extreme) {
    Chunk *chunks = draw_bytes(trial, count * sizeof *chunks);
    for (size_t i = 0; i < count; i++) {
        float values[CHUNK_COLUMNS];
        fill(trial, SCALAR_F32, values, CHUNK_COLUMNS, 1);
        for (size_t j = 1; extreme && j < CHUNK_COLUMNS; j++) {
            values[j] = values[0];
        }
        KERNELS_PORTABLE.quantize(chunks[i].codes, chunks[i].blocks, values, CHUNK_COLUMNS, block);
    }
    return chunks;
}

void draw_affine_product(Trial *trial, const KernelCase *self) {
    AffineProduct *product = &trial->affine;
    WeightFormat format = draw_format(trial, self);
    bool extreme = size_or(trial, 1, 0, 5) == 0;
    product->format = format;
    product->rows = draw_row_count(trial, self, 4);
    product->columns = draw_columns(trial, format, 1024, 600);
    product->chunk_stride = product->rows + size_or(trial, 0, 0, 2);
    product->strip = draw_strip(trial, format, product->columns, extreme);
    size_t chunks = size_div_up(product->columns, CHUNK_COLUMNS) * product->chunk_stride;
    product->input = draw_chunks(trial, chunks, activation_block(format), extreme);
    product->sums = draw_floats(trial, product->rows * STRIP, 1);
    trial->work = 2.0 * (double)(product->rows * product->columns * STRIP);
}

void call_affine_product(Trial *trial, const Kernels *kernels) {
    kernels->multiply_affine(&trial->affine, trial->stage);
}

static const void *draw_unaligned(Trial *trial, size_t size) {
    size_t offset = size_or(trial, 8, 0, 63);
    return (const uint8_t *)draw_bytes(trial, offset + size) + offset;
}

// The rows are those of a matrix's second and third strips, of which the last may be short.
void draw_packing(Trial *trial, const KernelCase *self) {
    Matrix *matrix = &trial->matrix;
    matrix->format = draw_format(trial, self);
    matrix->columns = draw_columns(trial, matrix->format, 2048, self->format.encoding ? 700 : 100);
    size_t count = STRIP + size_min(STRIP, size_or(trial, STRIP, 1, 3 * STRIP));
    matrix->rows = STRIP + count;
    matrix->data = draw_bytes(trial, 3 * strip_size(matrix));
    trial->stored = (StoredRows){.first = STRIP, .count = count};
    trial->stored.weights = draw_unaligned(trial, count * stored_weight_bytes(matrix));
    trial->stored.scales = draw_unaligned(trial, count * stored_scale_bytes(matrix));
    trial->stored.biases = draw_unaligned(trial, count * stored_bias_bytes(matrix));
    trial->work = 2.0 * (double)strip_size(matrix);
}

void call_packing(Trial *trial, const Kernels *kernels) {
    kernels->pack_strip(&trial->matrix, 1, &trial->stored);
    kernels->pack_strip(&trial->matrix, 2, &trial->stored);
}
