// The CPU back end's own state, and the operations that its files provide.
#pragma once

#include "backend/backend.h"
#include "backend/cpu/kernels.h"
#include "base/thread_pool.h"

// How a product's input is encoded, which depends on the weights.
typedef enum {
    ACTIVATIONS_FLOAT,
    ACTIVATIONS_SMALL_BLOCKS,
    ACTIVATIONS_LARGE_BLOCKS,
    ACTIVATION_KINDS,
} ActivationKind;

// The parts of the workspace. Nothing in them outlives an operation.
typedef enum {
    AREA_INPUTS,                                  // One for each ActivationKind.
    AREA_HIDDEN = AREA_INPUTS + ACTIVATION_KINDS, // Between the two halves of an MLP.
    AREA_QUERY_BLOCKS,
    AREA_SEGMENT_SOFTMAX,
    AREA_SEGMENT_SUMS,
    AREA_COUNT,
} AreaName;

typedef struct {
    void *memory;
    size_t size;
} Area;

typedef struct {
    Backend base;
    Budget *budget;
    const Kernels *kernels;
    ThreadPool *pool;
    Area areas[AREA_COUNT];
    size_t scratch_size; // Of each worker's, not counting its stage.
    uint8_t *workspace;  // Every worker's stage and scratch, and then the areas.
} Cpu;

static inline Cpu *cpu_of(Backend *backend) {
    return (Cpu *)backend;
}

static inline void *cpu_stage(const Cpu *cpu, size_t worker) {
    return cpu->workspace + worker * (STAGE_SIZE + cpu->scratch_size);
}

static inline float *cpu_scratch(const Cpu *cpu, size_t worker) {
    return (float *)((uint8_t *)cpu_stage(cpu, worker) + STAGE_SIZE);
}

// One head of one page of the sequence that `row` belongs to.
static inline uint8_t *kv_head_at(const KvAccess *cache, size_t row, size_t page, size_t head) {
    uint8_t *start = cache->rows[row].pages[page];
    return start + cache->page_offset + head * kv_head_size(cache->format);
}

// For rehearsals.
static inline void cpu_need_area(Cpu *cpu, size_t area, size_t size) {
    cpu->areas[area].size = size_max(cpu->areas[area].size, size_round_up(size, BUDGET_ALIGNMENT));
}

static inline void cpu_need_scratch(Cpu *cpu, size_t floats) {
    size_t size = size_round_up(size_mul(floats, sizeof(float)), BUDGET_ALIGNMENT);
    cpu->scratch_size = size_max(cpu->scratch_size, size);
}

// products.c
void cpu_project(Backend *backend, const Projection *projection);
void cpu_rehearse_project(Backend *backend, const Projection *projection);
void cpu_add_mlp(Backend *backend, const GatedMlp *mlp, const Input *input, float *residual);
void cpu_rehearse_mlp(Backend *backend, const GatedMlp *mlp, const Input *input, float *residual);

// heads.c
void cpu_prepare_rotary(Backend *backend, const Rotary *rotary, const Row *rows, size_t count);
void cpu_store_kv(Backend *backend, const KvAccess *cache, const float *keys, Norm key_norm,
                  const float *values);
// Norms one head of row `row` into `out` and rotates it.
void cpu_prepare_head(const Cpu *cpu, const KvAccess *cache, size_t row, const float *head,
                      Norm norm, float *out);

// attention.c
void cpu_attend(Backend *backend, const KvAccess *cache, const Queries *queries, float *out);
void cpu_rehearse_attend(Backend *backend, const KvAccess *cache, const Queries *queries,
                         float *out);

// roofline.c
bool cpu_measure(Backend *backend, Roofline *roofline, Error *error);
