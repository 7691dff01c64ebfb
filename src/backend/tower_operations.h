// What towers need beyond the text models' operations. All arrays are in the back end's memory.
#pragma once

#include "backend/curve.h"
#include "backend/operations.h"

// Each is [1]. Zeroed, they limit nothing.
typedef struct {
    float *low;
    float *high;
} Bounds;

// Takes each row through these steps, in order. A zeroed one is skipped.
struct RowMap {
    const float *values; // [rows][width]
    size_t rows;
    size_t width;
    float *out; // May be `values`.

    bool centres;        // Subtracts the row's mean, which makes the norm a LayerNorm.
    const float *offset; // [width], subtracted.
    Norm norm;           // Its weight may be NULL.
    const float *bias;   // [width], added.
    Curve curve;
    const float *factors; // Multiply the row.
    size_t factor_stride; // From one row's factors to the next's. It may be 0.
    float factor;
    Bounds bounds;
};

typedef struct {
    uint32_t row;
    float weight;
} Tap;

// Each row of the result is a weighted sum of some rows of a table, in the order of its taps.
struct RowMix {
    const float *table; // [any][width]
    size_t width;
    const Tap *taps; // [rows][taps_each]
    size_t taps_each;
    size_t rows;
    Destination out;
};

#define TWO_WAY_MAX_HEAD_SIZE 128
// Rows are stored and attended in runs that start at a multiple of this.
#define TWO_WAY_ROWS_MULTIPLE 64

// Attention in which every row sees every row.
struct TwoWayAttention {
    size_t rows;
    size_t heads;
    size_t head_size; // A multiple of 4.
    float scale;      // Of the scores.
    void *store;      // Of `two_way_store_size` bytes: the queries, keys and values.
};

enum {
    HEAD_QUERIES,
    HEAD_KEYS,
    HEAD_VALUES,
    HEAD_ROLES
};

// A run of rows for such a store.
struct TwoWayInputs {
    size_t first;
    size_t count;
    Heads heads[HEAD_ROLES];
    size_t stride; // From row to row, in each of those.
    // Queries and keys are cut into 1 or 2 equal sections, and the halves of each turn together.
    size_t sections;
    const float *turns; // [count][sections][cosine, sine][pairs]
};

#define UNFOLDED_SIDE ((size_t)3)
#define UNFOLDED_POINTS (UNFOLDED_SIDE * UNFOLDED_SIDE)

// Copies out the 3 by 3 window around every second point of a picture, in both directions, which
// turns a convolution into a product. Zeros surround the picture.
struct Unfolding {
    const float *picture; // [height][width][channels]
    size_t height;
    size_t width; // Even.
    size_t channels;
    bool pads_top;       // The first windows are around line 0. Otherwise, around line 1.
    bool channels_first; // A window is [channel][y][x]. Otherwise, [y][x][channel].
    size_t lines;
    float *out; // [lines][width / 2][window]
};

// Each column of value * sigmoid(gate) is convolved by itself. Zeros come before the first row.
struct GatedConvolution {
    float *input; // [rows][values, gates][width], which it may overwrite.
    size_t rows;
    size_t width;
    const float *weights; // [taps][width]. The last tap is on the row itself.
    size_t taps;
    float *out; // [rows][width]
};

#define LOCAL_MAX_WINDOW 32

// Attention in which a row sees itself and a few rows before it. The score at a distance d is
//   s = dot(query * softplus(query_scales) * query_factor, key * key_factor + distance_keys[d]),
// capped to cap * tanh(s / cap).
struct LocalAttention {
    size_t rows;
    size_t heads;
    size_t head_size;
    size_t window;
    const float *inputs[HEAD_ROLES]; // [rows][heads][head size] each
    const float *distance_keys;      // [window][heads][head size]
    const float *query_scales;       // [head size]
    float query_factor;
    float key_factor;
    float cap;
    float *out; // [rows][heads][head size]
};
