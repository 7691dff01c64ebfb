// The CUDA back end's own state, and the operations that its files provide.
//
// An operation only records launches, which run when something needs their results. The same code
// is the rehearsal: until the workspace is reserved, it notes what it carves and records nothing.
#pragma once

#include "backend/cuda/cuda.h"
#include "backend/cuda/host/host.h"
#include "backend/cuda/launches.h"
#include "backend/cuda/slabs.h"
#include "backend/cuda/step_tables.h"
#include "base/checked.h"

#define DEVICE_ALIGNMENT ((size_t)256)

// The parts of the workspace.
typedef enum {
    AREA_SCRATCH, // Lasts for one operation.
    AREA_ROUTES,  // From `route` to `run_experts`.
    AREA_TICKETS, // Counters of blocks. They are 0 between kernels.
    AREA_COUNT,
} AreaName;

typedef struct {
    uint8_t *memory;
    size_t size;
} Area;

typedef struct Cuda {
    Backend base;
    CudaOptions options;
    Driver *driver; // NULL if the back end is dry.
    Slabs slabs;
    StepTables tables;
    LaunchQueue queue;
    HostWeights host_weights;
    bool rehearses;
    bool routes_settled; // A product was launched after the last routing.
    Area areas[AREA_COUNT];
    void *workspace;
} Cuda;

static inline Cuda *cuda_of(Backend *backend) {
    return (Cuda *)backend;
}

static inline bool cuda_uses_hopper(const Cuda *cuda) {
    return cuda->options.card.has_warpgroups && !cuda->options.general;
}

// Hands out consecutive parts of an area. Only the largest step is rehearsed, so what an operation
// carves must not grow when rows or context shrink, whichever kernel it then chooses.
typedef struct {
    Cuda *cuda;
    AreaName area;
    size_t used;
} Carver;

// NULL in a rehearsal.
void *carve(Carver *carver, size_t size);

// matrices.c
size_t cuda_matrix_size(const Matrix *matrix);
void cuda_load_rows(Backend *backend, const Matrix *matrix, const StoredRows *rows);

// products.c
void cuda_project(Backend *backend, const Projection *projection);
void cuda_run_mlp(Backend *backend, const GatedMlp *mlp, const Input *input, Destination out);

// rows.c
void cuda_embed(Backend *backend, const Matrix *table, const Row *rows, size_t count, float factor,
                float *out);
void cuda_sum_rows(Backend *backend, const RowSum *sum);
void cuda_keep_rows(Backend *backend, float *values, size_t width, const uint32_t *kept,
                    size_t count);

// drafting.c
void cuda_move_rows(Backend *backend, const RowMove *moves, size_t count, size_t width, Norm norm);
void cuda_mask_clusters(Backend *backend, const Clusters *clusters, const float *scores,
                        size_t rows, float *logits);

// delta_rule.c
size_t cuda_delta_state_size(DeltaShape shape);
size_t cuda_delta_draft_size(DeltaShape shape);
void cuda_run_delta_rule(Backend *backend, const DeltaRule *rule, const DeltaInputs *inputs,
                         float *out);

// experts.c
void cuda_route(Backend *backend, const Experts *experts, ExpertSource *source, const float *scores,
                size_t rows);
void cuda_run_experts(Backend *backend, const Experts *experts, ExpertSource *source,
                      const Input *input, Destination out);

// heads.c and attention.c
size_t cuda_kv_page_size(KvFormat format);
void cuda_prepare_rotary(Backend *backend, const Rotary *rotary, const Row *rows, size_t count);
void cuda_store_kv(Backend *backend, const KvAccess *cache, Heads keys, Heads values);
void cuda_attend(Backend *backend, const KvAccess *cache, const Queries *queries, float *out);

// picking.c
void cuda_pick(Backend *backend, const Picking *picking);

// roofline.c
bool cuda_measure(Backend *backend, Roofline *roofline, Error *error);
