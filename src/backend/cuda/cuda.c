// The CUDA back end's tables and its memory.
#include <stdio.h>

#include "backend/cuda/device.h"
#include "backend/cuda/towers.h"

// What the driver and the runtime keep in host memory: their code, buffers and our graphs.
#define DRIVER_HOST_SIZE (384 * MIB)

static void embed(Backend *backend, const Matrix *table, const Row *rows, size_t count,
                  float factor, float *out) {
    (table->on_host ? host_embed : cuda_embed)(backend, table, rows, count, factor, out);
}

static void run_mlp(Backend *backend, const GatedMlp *mlp, const Input *input, Destination out) {
    (mlp->gate.on_host ? host_run_mlp : cuda_run_mlp)(backend, mlp, input, out);
}

static void route(Backend *backend, const Experts *experts, ExpertSource *source,
                  const float *scores, size_t rows) {
    (experts_on_host(experts) ? host_route : cuda_route)(backend, experts, source, scores, rows);
}

static void run_experts(Backend *backend, const Experts *experts, ExpertSource *source,
                        const Input *input, Destination out) {
    (experts_on_host(experts) ? host_run_experts : cuda_run_experts)(backend, experts, source,
                                                                     input, out);
}

static const Operations OPERATIONS = {
    .embed = embed,
    .prepare_rotary = cuda_prepare_rotary,
    .project = cuda_project,
    .run_mlp = run_mlp,
    .sum_rows = cuda_sum_rows,
    .store_kv = cuda_store_kv,
    .attend = cuda_attend,
    .run_delta_rule = cuda_run_delta_rule,
    .route = route,
    .run_experts = run_experts,
    .keep_rows = cuda_keep_rows,
    .move_rows = cuda_move_rows,
    .mask_clusters = cuda_mask_clusters,
    .pick = cuda_pick,
    .map_rows = cuda_map_rows,
    .mix_rows = cuda_mix_rows,
    .store_two_way = cuda_store_two_way,
    .attend_two_way = cuda_attend_two_way,
    .unfold = cuda_unfold,
    .convolve_gated = cuda_convolve_gated,
    .attend_locally = cuda_attend_locally,
};

void *carve(Carver *carver, size_t size) {
    Cuda *cuda = carver->cuda;
    Area *area = &cuda->areas[carver->area];
    size_t start = carver->used;
    carver->used = size_add(start, size_round_up(size, DEVICE_ALIGNMENT));
    if (cuda->rehearses) {
        area->size = size_max(area->size, carver->used);
        return NULL;
    }
    if (carver->used > area->size) {
        driver_fail(cuda->driver, "a step needs a larger workspace than was rehearsed");
        return NULL;
    }
    return area->memory + start;
}

static bool reserve_workspace(Backend *backend, Error *error) {
    Cuda *cuda = cuda_of(backend);
    size_t size = 0;
    for (size_t i = 0; i < AREA_COUNT; i++) {
        size = size_add(size, cuda->areas[i].size);
    }
    cuda->workspace = backend->alloc(backend, size, error);
    if (!cuda->workspace || !step_tables_reserve(cuda, error) || !exchange_reserve(cuda, error) ||
        !uploads_reserve(cuda, error)) {
        return false;
    }
    uint8_t *next = cuda->workspace;
    for (size_t i = 0; i < AREA_COUNT; i++) {
        cuda->areas[i].memory = next;
        next += cuda->areas[i].size;
    }
    cuda->rehearses = cuda->options.dry;
    return true;
}

static void *alloc(Backend *backend, size_t size, Error *error) {
    Cuda *cuda = cuda_of(backend);
    void *memory = slabs_alloc(&cuda->slabs, size, error);
    if (memory && cuda->driver) {
        launches_run(cuda);
        driver_zero(cuda->driver, memory, size);
    }
    return memory;
}

static void release(Backend *backend, void *memory) {
    slabs_release(&cuda_of(backend)->slabs, memory);
}

static void copy(Backend *backend, void *to, const void *from, size_t size) {
    Cuda *cuda = cuda_of(backend);
    launches_run(cuda);
    driver_copy(cuda->driver, STREAM_COMPUTE, to, from, size);
}

static bool finish(Backend *backend, Error *error) {
    Cuda *cuda = cuda_of(backend);
    launches_run(cuda);
    bool ok = driver_finish(cuda->driver, error);
    step_tables_clear(cuda);
    return ok;
}

static bool pin(Backend *backend, void *memory, size_t size) {
    Cuda *cuda = cuda_of(backend);
    return cuda->driver && driver_pin(cuda->driver, memory, size);
}

static void unpin(Backend *backend, void *memory) {
    driver_unpin(cuda_of(backend)->driver, memory);
}

static void destroy(Backend *backend) {
    Cuda *cuda = cuda_of(backend);
    launches_free(cuda);
    step_tables_free(cuda);
    exchange_free(cuda);
    uploads_free(cuda);
    release(backend, cuda->workspace);
    slabs_trim(&cuda->slabs);
    if (cuda->driver) {
        driver_close(cuda->driver);
    }
    budget_refund(cuda->options.device_budget, card_context_size(&cuda->options.card));
    budget_refund(cuda->options.host_budget, DRIVER_HOST_SIZE);
    budget_free(cuda);
}

static const Backend CUDA_BACKEND = {
    .operations = &OPERATIONS,
    .rehearsal = &OPERATIONS,
    .reserve_workspace = reserve_workspace,
    .alloc = alloc,
    .release = release,
    .cost = slabs_cost,
    .copy = copy,
    .finish = finish,
    .pin = pin,
    .unpin = unpin,
    .matrix_size = cuda_matrix_size,
    .load_rows = cuda_load_rows,
    .kv_page_size = cuda_kv_page_size,
    .delta_state_size = cuda_delta_state_size,
    .two_way_store_size = cuda_two_way_store_size,
    .delta_draft_size = cuda_delta_draft_size,
    .measure = cuda_measure,
    .destroy = destroy,
};

static bool charge_driver(const CudaOptions *options, Error *error) {
    if (!budget_charge(options->host_budget, DRIVER_HOST_SIZE, error)) {
        return error_prefix(error, "for the CUDA driver");
    }
    if (!budget_charge(options->device_budget, card_context_size(&options->card), error)) {
        budget_refund(options->host_budget, DRIVER_HOST_SIZE);
        return error_prefix(error, "for the CUDA context on the GPU");
    }
    return true;
}

static bool start(Cuda *cuda, Error *error) {
    const CudaOptions *options = &cuda->options;
    if (!options->dry) {
        cuda->driver = driver_open(options->host_budget, &options->card, !options->general, error);
        if (!cuda->driver) {
            return false;
        }
    }
    cuda->slabs = (Slabs){cuda->driver, options->host_budget, options->device_budget, NULL};
    return launches_init(cuda, error);
}

Backend *cuda_backend_create(const CudaOptions *options, Error *error) {
    Cuda *cuda = budget_alloc(options->host_budget, sizeof *cuda, error);
    if (!cuda || !charge_driver(options, error)) {
        budget_free(cuda);
        return NULL;
    }
    cuda->base = CUDA_BACKEND;
    cuda->base.budget = options->device_budget;
    cuda->options = *options;
    cuda->rehearses = true;
    if (!start(cuda, error)) {
        destroy(&cuda->base);
        return NULL;
    }
    snprintf(cuda->base.description, sizeof cuda->base.description, "cuda:%d, %s%s",
             options->card.index, options->card.name, options->general ? ", general kernels" : "");
    return &cuda->base;
}
