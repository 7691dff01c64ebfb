// The formats of weights and of the KV cache. How they are laid out is each back end's own affair.
#pragma once

#include <stdbool.h>

#include "base/scalar.h"

typedef enum {
    ENCODING_FLOAT,
    ENCODING_AFFINE, // MLX's: weight = scale * code + bias, with a scale and a bias a group.
} Encoding;

typedef struct {
    Encoding encoding;
    ScalarType scalar; // Of the weights, or of the scales and biases.
    size_t bits;       // Of a code.
    size_t group;      // Columns that share a scale.
} WeightFormat;

#define AFFINE_MAX_GROUP 128

static inline bool affine_bits_supported(size_t bits) {
    return bits == 4 || bits == 8;
}

static inline bool affine_group_supported(size_t group) {
    return group == 32 || group == 64 || group == 128;
}

// One output for each row: output = dot(row, input) + bias.
typedef struct {
    WeightFormat format;
    size_t rows;
    size_t columns;
    void *data;  // In the back end's layout.
    float *bias; // [rows], or NULL.
} Matrix;

// Matrices are loaded in runs that start at a multiple of this many rows.
#define STORED_ROWS_MULTIPLE 64

// Consecutive rows of a matrix, as a checkpoint stores them.
typedef struct {
    size_t first;
    size_t count;
    const void *weights; // [count][columns] scalars, or codes as little-endian bit streams.
    const void *scales;  // [count][columns / group]
    const void *biases;  // The same.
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
    return groups * scalar_size(format.scalar);
}

static inline size_t stored_bias_bytes(const Matrix *matrix) {
    return matrix->format.encoding == ENCODING_AFFINE ? stored_scale_bytes(matrix) : 0;
}

// A page holds the keys and values of this many positions, for every layer.
#define KV_PAGE_TOKENS 64
#define KV_MAX_HEAD_SIZE 512

typedef struct {
    ScalarType scalar; // SCALAR_F16 or SCALAR_F32.
    size_t heads;
    size_t head_size;
} KvFormat;
