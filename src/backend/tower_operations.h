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
