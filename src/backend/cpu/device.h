// The CPU back end's own state, and the operations that its files provide.
#pragma once

#include "backend/backend.h"
#include "backend/cpu/kernels.h"
#include "base/thread_pool.h"

// How a product's input is encoded, which depends on the weights.
typedef enum {
    ACTIVATIONS_FLOAT,
    ACTIVATIONS_ROUNDED, // Floats that BF16 could hold.
    ACTIVATIONS_TINY_BLOCKS,
    ACTIVATIONS_SMALL_BLOCKS,
    ACTIVATIONS_LARGE_BLOCKS,
    ACTIVATION_KINDS,
} ActivationKind;

// The parts of the workspace. Only the routes outlive an operation.
typedef enum {
    AREA_INPUTS,                                    // One for each ActivationKind.
    AREA_GATHERED = AREA_INPUTS + ACTIVATION_KINDS, // The same, for some experts' rows.
    AREA_HIDDEN = AREA_GATHERED + ACTIVATION_KINDS, // Between the two halves of an MLP.
    AREA_RESULTS,                                   // Of experts, or of a convolution.
    AREA_ROUTES,
    AREA_RUNS, // Of adjacent rows.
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
    uint8_t *start = cache->rows[row].pages[cache->kind][page];
    return start + cache->page_offset + head * kv_head_size(cache->format);
}

static inline void cpu_apply_norm(const Kernels *kernels, Norm norm, float *out, const float *x,
                                  size_t count) {
    if (norm.epsilon > 0) {
        kernels->normalize(out, x, norm.weight, count, norm.epsilon);
    } else {
        kernels->scale(out, x, 1, count);
    }
}

static inline void cpu_deliver(const Kernels *kernels, Destination out, size_t at,
                               const float *values, size_t count) {
    (out.accumulate ? kernels->add_scaled : kernels->scale)(out.values + at, values, 1, count);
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
void cpu_run_mlp(Backend *backend, const GatedMlp *mlp, const Input *input, Destination out);
void cpu_rehearse_mlp(Backend *backend, const GatedMlp *mlp, const Input *input, Destination out);

// rows.c
void cpu_embed(Backend *backend, const Matrix *table, const Row *rows, size_t count, float factor,
               float *out);
void cpu_sum_rows(Backend *backend, const RowSum *sum);
void cpu_rehearse_sum(Backend *backend, const RowSum *sum);
void cpu_keep_rows(Backend *backend, float *values, size_t width, const uint32_t *kept,
                   size_t count);

// drafting.c
void cpu_move_rows(Backend *backend, const RowMove *moves, size_t count, size_t width, Norm norm);
void cpu_mask_clusters(Backend *backend, const Clusters *clusters, const float *scores, size_t rows,
                       float *logits);

// routing.c and experts.c
void cpu_route(Backend *backend, const Experts *experts, ExpertSource *source, const float *scores,
               size_t rows);
void cpu_rehearse_route(Backend *backend, const Experts *experts, ExpertSource *source,
                        const float *scores, size_t rows);
void cpu_run_experts(Backend *backend, const Experts *experts, ExpertSource *source,
                     const Input *input, Destination out);
void cpu_rehearse_experts(Backend *backend, const Experts *experts, ExpertSource *source,
                          const Input *input, Destination out);

// delta_rule.c
size_t cpu_delta_state_size(DeltaShape shape);
size_t cpu_delta_draft_size(DeltaShape shape);
void cpu_run_delta_rule(Backend *backend, const DeltaRule *rule, const DeltaInputs *inputs,
                        float *out);
void cpu_rehearse_delta_rule(Backend *backend, const DeltaRule *rule, const DeltaInputs *inputs,
                             float *out);

// heads.c
void cpu_prepare_rotary(Backend *backend, const Rotary *rotary, const Row *rows, size_t count);
void cpu_store_kv(Backend *backend, const KvAccess *cache, Heads keys, Heads values);
// Norms one head of row `row` into `out` and rotates it.
void cpu_prepare_head(const Cpu *cpu, const KvAccess *cache, size_t row, const float *head,
                      Norm norm, float *out);

// attention.c
void cpu_attend(Backend *backend, const KvAccess *cache, const Queries *queries, float *out);
void cpu_rehearse_attend(Backend *backend, const KvAccess *cache, const Queries *queries,
                         float *out);

// roofline.c
bool cpu_measure(Backend *backend, Roofline *roofline, Error *error);
