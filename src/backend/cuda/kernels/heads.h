// Kernels that prepare attention heads, and what they share with those that attend.
#pragma once

#include <stdbool.h>

#include "backend/cuda/kernels/device_row.h"
#include "backend/cuda/kernels/kv_layout.h"
#include "backend/grid.h"

#ifdef __CUDACC__
#define ON_BOTH_SIDES static __host__ __device__ __forceinline__
#else
#define ON_BOTH_SIDES static inline
#endif

#define VECTOR_RUN 4
#define HEADS_THREADS 128
#define WIDEST_HEAD 512

// As KvAccess.
typedef struct {
    const DeviceRow *rows;
    const float *turns;
    uint64_t page_offset;
    uint32_t pairs;
    uint32_t kind;
    uint32_t window;
    uint32_t heads;
    uint32_t head_size;
    uint32_t width; // Of a stored head.
} CacheView;

// Whether heads move in runs of VECTOR_RUN columns, as those of real models do. Others move a
// column at a time.
ON_BOTH_SIDES bool moves_vectors(const CacheView *cache) {
    return cache->pairs % VECTOR_RUN == 0 && cache->head_size % (2 * VECTOR_RUN) == 0;
}

// As Heads.
typedef struct {
    const float *values;
    const float *weight;
    float epsilon;
    uint32_t stride; // From one head to the next.
} NormedHeads;

// A block a row.
typedef struct {
    const DeviceRow *rows;
    const float *frequencies;
    float *turns;
    uint64_t pairs;
    const GridPlace *places; // Of the rows. NULL if all are text.
    GridPairs grid;
} RotaryTask;

// A warp for each key and each value of each row.
typedef struct {
    CacheView cache;
    NormedHeads heads[2]; // Keys and values.
    uint32_t row_count;
    uint32_t exact; // F32, not F16.
} StoreTask;

#define HEAD_KERNELS(X)           \
    X(prepare_rotary, RotaryTask) \
    X(store_kv, StoreTask)
