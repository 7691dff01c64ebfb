// Products of matrices with rows of BF16 activations, which are called tokens here.
//
// A sum runs over a fixed number of segments of the columns, each from left to right on tensor
// cores, and then adds the segments in order. The narrow, batch and wide kernels share that, and so
// give the same bits. F32 matrices have a kernel of their own, with F32 activations.
#pragma once

#include "backend/cuda/kernels/records.h"
#include "backend/cuda/kernels/routing.h"
#include "backend/cuda/kernels/rows.h"

#define PRODUCT_MATRICES 4
#define MOST_SEGMENTS 8
#define TOKEN_BLOCK_SIZE 128 // Bytes of a token's activations for one record.

// Narrow: a block holds all of its tokens, and each warp streams some segments through a ring.
#define NARROW_TOKENS 8
#define NARROW_WARPS 8
#define NARROW_STAGES 6
#define NARROW_TOKEN_PADDING 16 // Bytes, which put the tokens in different banks.

// Batch: a block has a warp for each segment, with a ring of its own for tokens and records.
#define BATCH_TOKENS 32
#define BATCH_MOST_TILES(common) ((common) ? 6 : 2)
#define BATCH_FEWEST_STAGES 2
#define BATCH_MOST_STAGES 4

// Wide: a warp takes two tiles, and the block shares its tokens.
#define WIDE_TOKENS 64
#define WIDE_FEW_TOKENS 32 // With the common format, these leave room for twice the blocks.
#define WIDE_WARPS 4
#define WIDE_THREADS 128
#define FEW_MOST_WARPS 16 // For so few tokens, a block may have more than WIDE_WARPS.
#define WIDE_STAGES(common) ((common) ? 6 : 3)
#define WIDE_RESULT_PITCH (2 * TILE_ROWS + 4) // Floats of a token, as a warp sorts its results.

// Exact: a block takes one tile.
#define EXACT_THREADS 256

typedef struct {
    const uint8_t *data; // Of the first expert, if there are experts.
    const float *bias;
    void *out; // [tokens][rows] floats
    RecordFormat format;
    uint32_t rows;
    uint32_t first_strip; // A strip is the tiles that one block takes.
} ProductMatrix;

// A block's place is (strip * band + group % band, group / band, segment if split): blocks that
// run together then share both weights and tokens.
typedef struct {
    ProductMatrix matrices[PRODUCT_MATRICES];
    const void *input; // [tokens][blocks * BLOCK_COLUMNS]
    uint32_t count;    // Of the matrices.
    uint32_t blocks;
    uint32_t segments; // A power of two.
    uint32_t tokens;
    uint32_t group_tokens;
    uint32_t group_count;
    uint32_t band;
    uint32_t record_size; // The largest.
    uint32_t common;      // Every matrix has the common format.
    uint32_t strip_tiles; // Of the narrow and batch kernels. In a pair, of each matrix.
    uint32_t warp_size;   // Bytes of the batch kernel's shared memory for each warp.
    uint32_t stages;      // Of its rings.
    uint32_t unused;
    // If it has values, the narrow kernel encodes its one token from here, and ignores `input`.
    NormedRows unencoded;

    // If `paired`, the two matrices are a gate and an up projection, and the first's `out` is
    // [tokens][hidden_stride] activations of the input's type, padded with zeros.
    uint32_t paired;
    uint32_t nonlinearity;
    uint32_t hidden_stride;

    // As in a Projection.
    uint32_t accumulate;
    float soft_cap;
    const float *gated;
    uint64_t gated_stride;

    // With experts, a token is a row's choice of one, and its input is row token / input_divisor.
    const TokenGroup *groups; // NULL without.
    const uint32_t *grouped;  // The tokens in the groups' order. NULL if that is their own.
    uint64_t expert_size;
    uint32_t input_divisor;
    uint32_t groups_settled; // They may be read before `await_inputs`.

    // If the wide kernel is split, a block takes one segment, and the last to arrive adds them up.
    float *partial_sums; // NULL unless it is.
    uint32_t *tickets;
} ProductTask;

#define PRODUCT_KERNELS(X)               \
    X(multiply_narrow, ProductTask)      \
    X(multiply_batch_8, ProductTask)     \
    X(multiply_batch_16, ProductTask)    \
    X(multiply_batch_32, ProductTask)    \
    X(multiply_batch_any, ProductTask)   \
    X(multiply_wide, ProductTask)        \
    X(multiply_wide_hopper, ProductTask) \
    X(multiply_few, ProductTask)         \
    X(multiply_exact, ProductTask)
