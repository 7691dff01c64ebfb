// The kernels that only towers use. backend/tower_operations.h says what they compute.
#pragma once

#include "backend/cuda/kernels/rows.h"

// A block a row. As RowMap.
typedef struct {
    NormedRows input;
    float *out;
    const float *offset;
    const float *bias;
    const float *factors;
    uint64_t factor_stride;
    const float *low;
    const float *high;
    uint32_t centres;
    uint32_t curve;
    float factor;
    uint32_t unused;
} MapTask;

typedef struct {
    uint32_t row;
    float weight;
} DeviceTap;

// A block a row. As RowMix.
typedef struct {
    const float *table;
    const DeviceTap *taps;
    float *out;
    uint32_t width;
    uint32_t taps_each;
    uint32_t accumulate;
    uint32_t unused;
} MixTask;

#define TWO_WAY_ROLES 3 // Queries, keys and values.

// [head][role][row][columns] in F16. A head is padded with zeros to 64, 72 or 128 columns.
typedef struct {
    uint16_t *halves;
    uint32_t rows;
    uint32_t heads;
    uint32_t head_size;
    uint32_t columns;
} TwoWayStore;

// A warp takes one role of one head, and a block's place is (row, those warps). As TwoWayInputs.
typedef struct {
    TwoWayStore store;
    NormedRows roles[TWO_WAY_ROLES]; // Their width is the stride.
    const float *turns;
    uint32_t first;
    uint32_t sections;
} TwoWayStoreTask;

// A warp has 16 queries, and a block's place is (its queries, head).
#define TWO_WAY_THREADS 128
#define TWO_WAY_QUERIES 64
#define TWO_WAY_KEYS 64 // Of a tile.
#define TWO_WAY_STAGES 2
// Of a row in shared memory: an odd number of 16-byte chunks, which spreads rows over the banks.
#define TWO_WAY_PITCH(columns) ((columns) | 8)

typedef struct {
    TwoWayStore store;
    float *out;
    uint32_t first;
    uint32_t count;
    float scale; // To units of log2.
    uint32_t unused;
} TwoWayTask;

// A block a window, whose place is (x, y). As Unfolding.
typedef struct {
    const float *picture;
    float *out;
    uint32_t height;
    uint32_t width;
    uint32_t channels;
    uint32_t pads_top;
    uint32_t channels_first;
    uint32_t unused;
} UnfoldTask;

// A block a row. As GatedConvolution.
typedef struct {
    const float *input;
    const float *weights;
    float *out;
    uint32_t width;
    uint32_t taps;
} ConvolutionTask;

// A warp takes one head, and a block's place is (row, those warps). As LocalAttention.
typedef struct {
    const float *queries;
    const float *keys;
    const float *values;
    const float *distance_keys;
    const float *query_scales;
    float *out;
    uint32_t heads;
    uint32_t head_size;
    uint32_t window;
    float query_factor;
    float key_factor;
    float cap;
} LocalTask;

#define TOWER_KERNELS(X)               \
    X(unfold, UnfoldTask)              \
    X(convolve_gated, ConvolutionTask) \
    X(attend_locally, LocalTask)       \
    X(map_rows, MapTask)               \
    X(mix_rows, MixTask)               \
    X(store_two_way, TwoWayStoreTask)  \
    X(attend_two_way_64, TwoWayTask)   \
    X(attend_two_way_72, TwoWayTask)   \
    X(attend_two_way_128, TwoWayTask)
