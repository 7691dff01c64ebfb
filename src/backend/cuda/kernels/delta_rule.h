// Gated DeltaNet. docs/gpu-kernels.md derives the arithmetic.
#pragma once

#include "backend/cuda/kernels/device_row.h"

#define DELTA_L2_EPSILON 1e-6F
#define DELTA_ANY_THREADS 256

// All kernels but `delta_any_shape` are for heads of this size, and a convolution as long as a
// group.
#define DELTA_HEAD 128
// The tokens of a group all read the same matrix, and are then added to it together. A token's
// place in its group is its slot modulo this.
#define DELTA_GROUP 4
// A group's convolution reads so many earlier rows, and so many in all.
#define DELTA_HISTORY (DELTA_GROUP - 1)
#define DELTA_WINDOW (DELTA_HISTORY + DELTA_GROUP)
// A column of the matrix is spread over so many lanes, and a strip has so many columns.
#define DELTA_PARTS 8
#define DELTA_PART_ROWS (DELTA_HEAD / DELTA_PARTS)
#define DELTA_STRIP 16
#define DELTA_STRIPS (DELTA_HEAD / DELTA_STRIP)

#define DELTA_STEP_THREADS 256
#define DELTA_SCAN_THREADS 128
#define DELTA_SCAN_MOST_HEADS 3
#define DELTA_TILES 3
#define DELTA_TILE_GROUPS 5
#define DELTA_GROUPS_A_BLOCK 4
#define DELTA_GROUP_THREADS ((size_t)DELTA_GROUPS_A_BLOCK * WARP_LANES)

typedef enum {
    DELTA_QUERY,
    DELTA_KEY,
    DELTA_VALUE,
    DELTA_VECTORS,
} DeltaVector;

// The tokens that the matrix does not hold yet, by their places.
typedef struct {
    float keys[DELTA_GROUP][DELTA_HEAD];
    float surprises[DELTA_GROUP][DELTA_HEAD]; // A value, less what the matrix recalls for its key.
    float shares[DELTA_GROUP][DELTA_GROUP];   // [n][j]: of surprise n in what key j will add.
    float decay;                              // Of the matrix, since the group began.
    float unused[15];
} DeltaPending;

// What a sequence keeps for one value head. Row 32 (i / 4) + 4 part + i % 4 of the matrix is the
// `i`th of its part.
typedef struct {
    float matrix[DELTA_STRIPS][DELTA_PART_ROWS][DELTA_PARTS][DELTA_STRIP];
    float inputs[DELTA_GROUP][DELTA_VECTORS][DELTA_HEAD]; // The convolution's latest, by place.
    DeltaPending pending;
} DeltaHeadState;

// A token's query and key, convolved but not normalized.
typedef struct {
    float query[DELTA_HEAD];
    float key[DELTA_HEAD];
} DeltaProbes;

// A token's factors in one value head. Entry m is for the surprise at `place ^ m`.
typedef struct {
    float result[DELTA_GROUP]; // In the token's result.
    float change[DELTA_GROUP]; // In what its key adds to the matrix.
    float recall;              // Of the matrix times its key, in its surprise.
    float answer;              // Of the matrix times its query, in its result.
    float group_decay;
    float unused;
} DeltaFactors;

// Adjacent rows of one sequence.
typedef struct {
    uint8_t *page;
    uint32_t first_row;
    uint32_t rows;
    uint32_t first_slot;
    uint16_t replayed; // Saved drafts, which come before the rows.
    uint16_t drafts;   // The last so many rows.
} DeltaRun;

// Where a layer saves drafts in a page: [draft][value head], each with its query, key and value
// before the convolution, and then its step and its strength.
typedef struct {
    size_t offset;
    size_t head_floats;
} DeltaSaves;

// A whole group within a run.
typedef struct {
    uint8_t *page;
    uint32_t first_row;
    uint16_t begins_run;
    uint16_t ends_run;
} DeltaGroup;

// As DeltaRule and DeltaInputs.
typedef struct {
    const float *convolution;
    const float *log_rates;
    const float *step_biases;
    const float *norm_weight;
    const float *mixed;
    const float *gates;
    const float *steps;
    const float *strengths;
    float *out;
    size_t page_offset;
    uint32_t key_heads;
    uint32_t value_heads;
    uint32_t channels;
    float norm_epsilon;
} DeltaLayer;

// Blocks: runs by value heads.
typedef struct {
    DeltaLayer layer;
    const DeltaRun *runs;
    uint32_t key_size;
    uint32_t value_size;
    uint32_t taps;
    uint32_t head_floats; // Of the state.
    DeltaSaves saves;
    float *spares; // [runs][value heads] states, on which drafts run.
} DeltaAnyTask;

// Blocks: runs by value heads.
typedef struct {
    DeltaLayer layer;
    const DeltaRun *runs;
    // No kernel that may still be running writes these runs' states, so they can be read early.
    uint64_t settled;
} DeltaStepTask;

// The same for the first steps of runs that may replay and save drafts.
typedef struct {
    DeltaLayer layer;
    const DeltaRun *runs;
    DeltaSaves saves;
} DeltaVerifyTask;

// Runs of whole groups, in three kernels. `delta_prepare` and `delta_finish` have a warp for each
// group, by key heads and by value heads. `delta_scan_N` has blocks for strips, by N value heads of
// one key head, by runs.
typedef struct {
    DeltaLayer layer;
    const DeltaRun *runs;
    const DeltaGroup *groups;
    DeltaProbes *probes;   // [key heads][rows]
    DeltaFactors *factors; // [value heads][rows]
    uint32_t group_count;
    uint32_t rows;
} DeltaScanTask;

// What a block of the scan needs for a group. Its shared memory is a ring of tiles of these.
typedef struct {
    DeltaProbes probes[DELTA_GROUP]; // The keys are those of the next group.
    DeltaFactors factors[DELTA_SCAN_MOST_HEADS][DELTA_GROUP];
    // For the values' convolution. The padding spreads the rows over the banks.
    float inputs[DELTA_SCAN_MOST_HEADS][DELTA_WINDOW][DELTA_STRIP + 4];
} DeltaStaged;

#define DELTA_KERNELS(X)             \
    X(delta_any_shape, DeltaAnyTask) \
    X(delta_step, DeltaStepTask)     \
    X(delta_verify, DeltaVerifyTask) \
    X(delta_prepare, DeltaScanTask)  \
    X(delta_scan_1, DeltaScanTask)   \
    X(delta_scan_2, DeltaScanTask)   \
    X(delta_scan_3, DeltaScanTask)   \
    X(delta_finish, DeltaScanTask)
