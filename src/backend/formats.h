// The formats of weights and of the KV cache. How they are laid out is each back end's own affair.
#pragma once

#include <stdbool.h>

#include "backend/encoding.h"
#include "backend/kv_coding.h"
#include "base/scalar.h"

typedef struct {
    Encoding encoding;
    ScalarType scalar; // Of float weights, or of affine scales and biases.
    size_t bits;       // Of a code.
    size_t group;      // Columns that share a scale.
} WeightFormat;

#define AFFINE_MAX_GROUP 128

static inline bool affine_bits_supported(size_t bits) {
    return (bits >= 2 && bits <= 6) || bits == 8;
}

static inline bool affine_group_supported(size_t group) {
    return group == 32 || group == 64 || group == 128;
}

// As config.json's `mode` spells a quantized encoding.
static inline const char *encoding_mode(Encoding encoding) {
    return encoding == ENCODING_MXFP4   ? "mxfp4"
           : encoding == ENCODING_NVFP4 ? "nvfp4"
           : encoding == ENCODING_MXFP8 ? "mxfp8"
                                        : "affine";
}

// ENCODING_FLOAT if MLX has no such mode.
static inline Encoding encoding_of_mode(const char *mode) {
    for (Encoding encoding = ENCODING_AFFINE; encoding <= ENCODING_MXFP8; encoding++) {
        if (strcmp(mode, encoding_mode(encoding)) == 0) {
            return encoding;
        }
    }
    return ENCODING_FLOAT;
}

// MLX's default width and group for a mode. Only affine allows others.
static inline WeightFormat mode_format(Encoding encoding) {
    size_t group = encoding == ENCODING_AFFINE ? 64 : encoding == ENCODING_NVFP4 ? 16 : 32;
    return (WeightFormat){
        .encoding = encoding, .bits = encoding == ENCODING_MXFP8 ? 8 : 4, .group = group};
}

// Whether products with these weights are computed in floats, rather than in integers.
static inline bool format_multiplies_floats(WeightFormat format) {
    return format.encoding == ENCODING_FLOAT || format.encoding == ENCODING_MXFP8;
}

// The bytes of one scale of a quantized format.
static inline size_t format_scale_size(WeightFormat format) {
    return format.encoding == ENCODING_AFFINE ? scalar_size(format.scalar) : 1;
}

// One output for each row: output = dot(row, input) + bias.
typedef struct {
    WeightFormat format;
    size_t rows;
    size_t columns;
    void *data;  // In the back end's layout.
    float *bias; // [rows], or NULL.
    // Its layer runs on a GPU, but its data and bias are in host memory, in the CPU's layout. Only
    // an embedding, or all the matrices of an MLP or of a bank of experts, may be.
    bool on_host;
    // If it is BF16, the CPU rounds its inputs to BF16 too, as a GPU always does. Some processors
    // then multiply twice as fast.
    bool rounds_inputs;
} Matrix;

static inline bool matrix_multiplies_bf16(const Matrix *matrix) {
    WeightFormat format = matrix->format;
    return matrix->rounds_inputs && format.encoding == ENCODING_FLOAT &&
           format.scalar == SCALAR_BF16;
}

// Matrices are loaded in runs that start at a multiple of this many rows.
#define STORED_ROWS_MULTIPLE 64

// Consecutive rows of a matrix, as a checkpoint stores them.
typedef struct {
    size_t first;
    size_t count;
    const void *weights; // [count][columns] scalars, or codes as little-endian bit streams.
    const void *scales;  // [count][columns / group]
    const void *biases;  // The same, if the format is affine.
} StoredRows;

// The bytes of one row in each of the three tensors.
static inline size_t stored_weight_bytes(const Matrix *matrix) {
    WeightFormat format = matrix->format;
    size_t bits = format.encoding == ENCODING_FLOAT ? 8 * scalar_size(format.scalar) : format.bits;
    return matrix->columns * bits / 8;
}

static inline size_t stored_scale_bytes(const Matrix *matrix) {
    WeightFormat format = matrix->format;
    size_t groups = format.encoding == ENCODING_FLOAT ? 0 : matrix->columns / format.group;
    return groups * format_scale_size(format);
}

static inline size_t stored_bias_bytes(const Matrix *matrix) {
    return matrix->format.encoding == ENCODING_AFFINE ? stored_scale_bytes(matrix) : 0;
}

// A page holds the keys and values of this many positions, for every layer.
#define KV_PAGE_TOKENS 64
#define KV_MAX_HEAD_SIZE 512

typedef struct {
    ScalarType scalar; // SCALAR_F16 or SCALAR_F32. It counts only for KV_PLAIN.
    size_t heads;
    size_t head_size;
    KvCoding coding;
} KvFormat;
