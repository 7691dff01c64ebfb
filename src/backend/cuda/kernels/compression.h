// Kernels that bring heads into compressed KV and results out of it: see kv_codebook.h.
#pragma once

#include "backend/cuda/kernels/heads.h"

typedef struct {
    uint32_t of[2]; // A key's and a value's number.
} CodeBits;

// Where the keys or the values start in a KV head.
ON_BOTH_SIDES uint32_t coded_half_offset(CodeBits bits, uint32_t width, uint32_t is_value) {
    return is_value * (SCALES_BYTES + PAGE_SLOTS / 8 * width * bits.of[0]);
}

ON_BOTH_SIDES uint32_t coded_head_size(CodeBits bits, uint32_t width) {
    return 2 * SCALES_BYTES + PAGE_SLOTS / 8 * width * (bits.of[0] + bits.of[1]);
}

typedef struct {
    StoreTask store;
    CodeBits bits;
} CompressTask;

// A warp for each query head of each row.
typedef struct {
    CacheView cache;
    NormedHeads queries;
    float *mixed; // [rows][heads][width]: the queries, and later their results.
    float *out;   // May be the same.
    uint32_t heads;
    uint32_t row_count;
} HeadMixTask;

// Neither reads what the other writes, so each takes a row of the grid.
typedef struct {
    CompressTask compressed;
    HeadMixTask mixed;
} CompressMixTask;

#define COMPRESSION_KERNELS(X)           \
    X(compress_and_mix, CompressMixTask) \
    X(compress_kv, CompressTask)         \
    X(mix_queries, HeadMixTask)          \
    X(unmix_results, HeadMixTask)
