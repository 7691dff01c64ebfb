// Kernels that prepare attention heads, and what they share with those that attend.
#pragma once

#include "backend/cuda/kernels/device_row.h"
#include "backend/cuda/kernels/kv_layout.h"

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
