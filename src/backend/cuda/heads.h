// Describes the cache and attention heads to kernels.
#pragma once

#include "backend/cuda/device.h"

CacheView cuda_cache_view(Cuda *cuda, const KvAccess *cache);

static inline NormedHeads normed_heads(Heads heads, size_t stride) {
    return (NormedHeads){heads.values, heads.norm.weight, heads.norm.epsilon, (uint32_t)stride};
}
