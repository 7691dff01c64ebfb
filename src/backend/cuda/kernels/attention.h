// Kernels that attend. docs/gpu-kernels.md explains their arithmetic.
#pragma once

#include "backend/cuda/kernels/compression.h"

ON_BOTH_SIDES uint32_t first_visible(uint32_t window, uint32_t slot) {
    return window && slot >= window ? slot + 1 - window : 0;
}

// A tile is a page's keys. The first tiles are segments of their own, and so are all of a window
// that is no longer than those, so that decode fills a card with few keys. Later segments have 4, 8
// and at last 16 tiles, so that prefill seldom leaves its registers.
#define SINGLE_TILES 64

ON_BOTH_SIDES bool has_only_single_tiles(uint32_t window) {
    return window > 0 && window <= SINGLE_TILES * PAGE_SLOTS;
}

ON_BOTH_SIDES uint32_t segment_of_tile(uint32_t window, uint32_t tile) {
    if (tile < SINGLE_TILES || has_only_single_tiles(window)) {
        return tile;
    }
    return tile < 256 ? 48 + tile / 4 : tile < 1024 ? 80 + tile / 8 : 144 + tile / 16;
}

ON_BOTH_SIDES uint32_t first_tile_of_segment(uint32_t window, uint32_t segment) {
    if (segment < SINGLE_TILES || has_only_single_tiles(window)) {
        return segment;
    }
    return segment < 112   ? (segment - 48) * 4
           : segment < 208 ? (segment - 80) * 8
                           : (segment - 144) * 16;
}

// Keys and values pass through shared memory in panels of a tile's slots by this many columns.
#define PANEL_COLUMNS(width) ((width) < 128 ? (width) : 128)

// A block's warps form teams, each with queries of its own. A team's warps share out a tile's keys,
// and then the values' columns. The `few` kernels have one team, and the `many` kernels several.
#define ATTENTION_MOST_WARPS 8
#define FEW_TEAM_QUERIES 16
#define FEW_TEAM_WARPS 8
#define FEW_STAGES 4
#define FEW_RESIDENT_BLOCKS 2
#define MANY_TEAM_QUERIES 32
#define MANY_TEAM_WARPS(width) ((width) > 256 ? 4 : 2)
#define MANY_MOST_QUERIES(width) ((width) > 256 ? 64 : 128)
#define MANY_STAGES 3

// On Hopper a team is one warpgroup, or two for the widest heads.
#define HOPPER_THREADS 384
#define HOPPER_TEAM_QUERIES 64
#define HOPPER_PANEL_COLUMNS(width) ((width) < 256 ? (width) : 256)
#define HOPPER_STAGES 5
#define HOPPER_NOTES_SIZE 2560
#define HOPPER_SHARED_SIZE(width)                                   \
    (HOPPER_STAGES * HOPPER_PANEL_COLUMNS(width) * PAGE_SLOTS * 2 + \
     MANY_MOST_QUERIES(width) * (width)*2 + HOPPER_NOTES_SIZE)

// What a block knows about each of its queries.
typedef struct {
    uint32_t first_slot; // That it sees.
    uint32_t slot_count;
    uint32_t index; // Among the heads of all rows.
    float factor;   // From its products with keys to scores in base 2.
} QueryNote;

// The panels, and for each query its columns, a tile's weights, its note and each warp's top score.
ON_BOTH_SIDES uint32_t attention_shared_size(uint32_t width, uint32_t stages, uint32_t queries,
                                             uint32_t team_warps) {
    return stages * PANEL_COLUMNS(width) * PAGE_SLOTS * 2 +
           queries * (width * 2 + STRIP_ROW_BYTES + (uint32_t)sizeof(QueryNote) + team_warps * 4);
}

// Consecutive queries of one sequence, the same for each KV head. They count [row][that head's
// query heads].
typedef struct {
    uint32_t first;
    uint32_t count;
    uint32_t first_slot; // Of the first row itself.
    uint32_t last_visible;
} QueryBlock;

// A softmax over some keys, without its sums.
typedef struct {
    float largest __attribute__((aligned(8)));
    float total;
} PartialSoftmax;

// The grid is [KV heads][query blocks][shares]. With one share, a block takes all the keys and
// writes `out`. With more it leaves a partial result for each segment of its share to
// `fold_segments`, whose grid is [columns][query blocks][KV heads * block_queries].
typedef struct {
    StoreTask store; // With a `row_count`, each block has one row and first stores it.
    NormedHeads queries;
    const QueryBlock *blocks;
    float *out;
    PartialSoftmax *softmaxes; // [query blocks][KV heads][block_queries][segments]
    float *sums;               // The same, by [width].
    float scale;               // Of scores in base 2.
    uint32_t group;            // Query heads for each KV head.
    uint32_t block_queries;
    uint32_t segments; // That a query block spans, or more.
    CodeBits bits;     // For the `codes` kernels, whose queries and results are mixed.
} AttendTask;

// In `fold_segments` a block has a query, and a thread two columns and so many segments at a time.
#define FOLD_BATCH 8
// In `fold_many_segments` a block has a warp's worth of columns, and fetches a segment a thread.
#define FOLD_MOST_THREADS 256
#define FOLD_SHARED_EACH ((WARP_LANES + 4) * 4)

// For F32, a block for each query head of each row.
#define EXACT_THREADS 256

#define ATTENTION_KERNELS(X)             \
    X(attend_few_64, AttendTask)         \
    X(attend_few_128, AttendTask)        \
    X(attend_few_256, AttendTask)        \
    X(attend_few_512, AttendTask)        \
    X(attend_many_64, AttendTask)        \
    X(attend_many_128, AttendTask)       \
    X(attend_many_256, AttendTask)       \
    X(attend_many_512, AttendTask)       \
    X(attend_many_codes_64, AttendTask)  \
    X(attend_many_codes_128, AttendTask) \
    X(attend_many_codes_256, AttendTask) \
    X(attend_many_codes_512, AttendTask) \
    X(attend_few_codes_64, AttendTask)   \
    X(attend_few_codes_128, AttendTask)  \
    X(attend_few_codes_256, AttendTask)  \
    X(attend_few_codes_512, AttendTask)  \
    X(attend_hopper_64, AttendTask)      \
    X(attend_hopper_128, AttendTask)     \
    X(attend_hopper_256, AttendTask)     \
    X(attend_hopper_512, AttendTask)     \
    X(fold_many_segments, AttendTask)    \
    X(fold_segments, AttendTask)         \
    X(attend_exact, AttendTask)
