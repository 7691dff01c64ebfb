// Kernels for weights that stay in host memory. They read the CPU's layout and repeat its
// arithmetic to the bit, so they too take denormals for zero.
#pragma once

#include "backend/cuda/kernels/device_row.h"

#define HOST_THREADS 256

// A thread a word. Either side may be host memory.
typedef struct {
    void *to;
    const void *from;
    uint64_t words;
    uint64_t accumulate; // They are floats, and are added.
} MoveTask;

// A thread a score.
typedef struct {
    const float *scores;
    float *sent_scores;
    const float *scales;
    float *sent_scales;
    uint32_t score_count;
    uint32_t scale_count;
} ScoresTask;

// A BlockScale without its offset.
typedef struct {
    float scale;
    float sum;
} RowScale;

// A row is floats if `block` is 0, and otherwise int8 codes and then a RowScale a block.
typedef struct {
    uint8_t *data;
    uint32_t columns;
    uint32_t block;
    uint32_t stride; // In bytes.
    uint32_t scales_offset;
} EncodedRows;

#define QUANTIZED_A_THREAD 4

// Rows across, and columns down.
typedef struct {
    const float *values;
    EncodedRows out;
} QuantizeTask;

// Rows across, and a thread a column. Sums each row's results in the order of their ranks.
typedef struct {
    const float *results; // [rows][chosen][width]
    const float *weights; // [rows][chosen]
    float *out;
    uint32_t width;
    uint16_t chosen;
    uint16_t accumulate;
} ChoicesTask;

#define MOST_SPANS 64

// The consecutive hidden rows that belong to one set of weights.
typedef struct {
    uint32_t first;
    uint32_t count;
} RowSpan;

typedef struct {
    // The choice of each hidden row, which names its row of results and, divided by `chosen`, its
    // row of input. If NULL, all three have the same number.
    const uint32_t *choices;
    uint64_t weights_stride; // From one span's to the next's.
    uint32_t chosen;
    uint32_t count;
    RowSpan at[MOST_SPANS];
} RowSpans;

typedef struct {
    const uint8_t *strips;
    const float *bias; // May be NULL.
    EncodedRows input;
    uint32_t strip_size;
    uint32_t group_size;
    uint32_t codes_offset; // In a group.
    uint32_t encoding;
    uint16_t scalar;
    uint16_t rounds_inputs; // To BF16.
    uint16_t bits;
    uint16_t group;
} StripOperand;

// A block multiplies a tile of a span's rows by two strips: one of each operand if `gated`, and
// otherwise two neighbours. Tiles go across, and pairs of strips down.
typedef struct {
    StripOperand operands[2];
    EncodedRows out;
    RowSpans spans;
    uint32_t e2m1_codes[4];
    uint32_t first_output; // The column of `out` that the first strip starts at.
    uint32_t outputs;
    uint32_t gated; // Writes nonlinearity(first) * second.
    uint16_t nonlinearity;
    uint16_t accumulate;
} StripTask;

#define STRIP_THREADS 128
#define STRIP_TILE_ROWS 128
#define STAGE_COLUMNS 128
#define STRIP_SHARED_SIZE (81 * 1024)

#define HOST_WEIGHT_KERNELS(X)           \
    X(move_words, MoveTask)              \
    X(send_scores, ScoresTask)           \
    X(quantize_rows, QuantizeTask)       \
    X(sum_host_choices, ChoicesTask)     \
    X(multiply_common_strips, StripTask) \
    X(multiply_any_strips, StripTask)
