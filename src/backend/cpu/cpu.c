// The CPU back end's tables and its memory.
#include "backend/cpu/cpu.h"

#include <stdio.h>

#include "backend/cpu/device.h"
#include "backend/cpu/towers.h"
#include "base/system.h"

static const Operations OPERATIONS = {
    .embed = cpu_embed,
    .prepare_rotary = cpu_prepare_rotary,
    .project = cpu_project,
    .run_mlp = cpu_run_mlp,
    .sum_rows = cpu_sum_rows,
    .store_kv = cpu_store_kv,
    .attend = cpu_attend,
    .run_delta_rule = cpu_run_delta_rule,
    .route = cpu_route,
    .run_experts = cpu_run_experts,
    .keep_rows = cpu_keep_rows,
    .map_rows = cpu_map_rows,
    .mix_rows = cpu_mix_rows,
    .store_two_way = cpu_store_two_way,
    .attend_two_way = cpu_attend_two_way,
    .unfold = cpu_unfold,
    .convolve_gated = cpu_convolve_gated,
    .attend_locally = cpu_attend_locally,
    .move_rows = cpu_move_rows,
    .mask_clusters = cpu_mask_clusters,
};

static const Operations REHEARSAL = {
    .project = cpu_rehearse_project,
    .run_mlp = cpu_rehearse_mlp,
    .sum_rows = cpu_rehearse_sum,
    .attend = cpu_rehearse_attend,
    .run_delta_rule = cpu_rehearse_delta_rule,
    .route = cpu_rehearse_route,
    .run_experts = cpu_rehearse_experts,
    .map_rows = cpu_rehearse_map,
    .attend_two_way = cpu_rehearse_two_way,
    .attend_locally = cpu_rehearse_local,
};

static bool reserve_workspace(Backend *backend, Error *error) {
    Cpu *cpu = cpu_of(backend);
    size_t offset = size_mul(thread_pool_size(cpu->pool), size_add(STAGE_SIZE, cpu->scratch_size));
    size_t size = offset;
    for (size_t i = 0; i < AREA_COUNT; i++) {
        size = size_add(size, cpu->areas[i].size);
    }
    cpu->workspace = budget_alloc(backend->budget, size, error);
    if (!cpu->workspace) {
        return false;
    }
    for (size_t i = 0; i < AREA_COUNT; i++) {
        cpu->areas[i].memory = cpu->workspace + offset;
        offset += cpu->areas[i].size;
    }
    return true;
}

static void *alloc(Backend *backend, size_t size, Error *error) {
    return budget_alloc(backend->budget, size, error);
}

static void release(Backend *backend, void *memory) {
    (void)backend;
    budget_free(memory);
}

static void copy(Backend *backend, void *to, const void *from, size_t size) {
    (void)backend;
    memcpy(to, from, size);
}

static size_t cost(size_t size, size_t count) {
    return size_mul(budget_cost(size), count);
}

static bool finish(Backend *backend, Error *error) {
    (void)backend;
    (void)error;
    return true;
}

static size_t matrix_size(const Matrix *matrix) {
    return size_mul(strip_count(matrix), strip_size(matrix));
}

typedef struct {
    const Kernels *kernels;
    const Matrix *matrix;
    const StoredRows *rows;
} Packing;

static void pack_strip(const void *context, size_t task, size_t worker) {
    (void)worker;
    const Packing *packing = context;
    packing->kernels->pack_strip(packing->matrix, packing->rows->first / STRIP + task,
                                 packing->rows);
}

static void load_rows(Backend *backend, const Matrix *matrix, const StoredRows *rows) {
    size_t strips = size_div_up(rows->count, STRIP);
    thread_pool_run(cpu_of(backend)->pool, strips, pack_strip,
                    &(Packing){cpu_of(backend)->kernels, matrix, rows});
}

static size_t kv_page_size(KvFormat format) {
    return format.heads * kv_head_size(format);
}

static void rest(Backend *backend) {
    thread_pool_rest(cpu_of(backend)->pool);
}

static void destroy(Backend *backend) {
    Cpu *cpu = cpu_of(backend);
    thread_pool_free(cpu->pool);
    budget_free(cpu->workspace);
    budget_free(cpu);
}

bool cpu_check_isa(const char *isa, Error *error) {
    return kernels_select(isa, error) != NULL;
}

Backend *cpu_backend_create(Budget *budget, const char *isa, size_t threads, Error *error) {
    const Kernels *kernels = kernels_select(isa, error);
    Cpu *cpu = kernels ? budget_alloc(budget, sizeof *cpu, error) : NULL;
    if (!cpu) {
        return NULL;
    }
    cpu->base = (Backend){
        .budget = budget,
        .operations = &OPERATIONS,
        .rehearsal = &REHEARSAL,
        .reserve_workspace = reserve_workspace,
        .alloc = alloc,
        .release = release,
        .cost = cost,
        .copy = copy,
        .finish = finish,
        .matrix_size = matrix_size,
        .load_rows = load_rows,
        .kv_page_size = kv_page_size,
        .delta_state_size = cpu_delta_state_size,
        .two_way_store_size = cpu_two_way_store_size,
        .delta_draft_size = cpu_delta_draft_size,
        .rest = rest,
        .measure = cpu_measure,
        .destroy = destroy,
    };
    cpu->kernels = kernels;
    threads = threads ? threads : size_min(system_core_count(), THREAD_POOL_MAX_THREADS);
    cpu->pool = thread_pool_create(budget, threads, error);
    if (!cpu->pool) {
        destroy(&cpu->base);
        return NULL;
    }
    snprintf(cpu->base.description, sizeof cpu->base.description, "%s, %zu thread%s", kernels->name,
             threads, threads == 1 ? "" : "s");
    return &cpu->base;
}
