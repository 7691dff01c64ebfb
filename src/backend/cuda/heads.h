// Describes the cache and attention heads to kernels.
#pragma once

#include "backend/cuda/device.h"
#include "backend/kv_codebook.h"

CacheView cuda_cache_view(Cuda *cuda, const KvAccess *cache);

// Adjacent rows that have the cache's coding. Kernels with a warp or a block for each row are
// launched once for each such range.
typedef struct {
    size_t first;
    size_t count;
} RowRange;

// Starts from a range of zeros. There are none in a rehearsal, whose view has no rows.
bool cuda_next_rows(const KvAccess *cache, const CacheView *view, RowRange *rows);

static inline CacheView cache_view_from(CacheView view, size_t row) {
    view.rows += row;
    view.turns += row * 2 * view.pairs;
    return view;
}

static inline NormedHeads heads_from(NormedHeads heads, size_t head) {
    heads.values += head * heads.stride;
    return heads;
}

// For a warp a head.
static inline Grid heads_grid(size_t heads) {
    return grid_of(size_div_up(heads, HEADS_THREADS / WARP_LANES), 1, HEADS_THREADS);
}

static inline bool has_codes(KvFormat format) {
    return format.coding != KV_PLAIN;
}

static inline bool is_exact(KvFormat format) {
    return format.scalar == SCALAR_F32 && !has_codes(format);
}

static inline CodeBits code_bits(KvCoding coding) {
    return (CodeBits){{kv_key_bits(coding), kv_value_bits(coding)}};
}

static inline NormedHeads normed_heads(Heads heads, size_t stride) {
    return (NormedHeads){heads.values, heads.norm.weight, heads.norm.epsilon, (uint32_t)stride};
}
