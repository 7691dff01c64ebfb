// Attention in which every row sees every row. A task is one head of one strip of rows.
//
// The store is float32: for each head, its queries as [strip][head size][STRIP], and then its keys
// and its values as [row][head size].
#include "backend/cpu/towers.h"

_Static_assert(TWO_WAY_ROWS_MULTIPLE % STRIP == 0, "a run starts with a strip");

static size_t role_floats(const TwoWayAttention *attention) {
    return size_mul(size_round_up(attention->rows, STRIP), attention->head_size);
}

size_t cpu_two_way_store_size(const TwoWayAttention *attention) {
    return size_mul(role_floats(attention), attention->heads * HEAD_ROLES * sizeof(float));
}

// For queries, `row` must be the first of its strip.
static float *stored_at(const TwoWayAttention *attention, size_t head, size_t role, size_t row) {
    float *start = (float *)attention->store + (head * HEAD_ROLES + role) * role_floats(attention);
    return start + row * attention->head_size;
}

typedef struct {
    const Kernels *kernels;
    const TwoWayAttention *attention;
    const TwoWayInputs *inputs;
} StoreTasks;

// `row` counts within the inputs.
static void prepare_head(const StoreTasks *tasks, size_t role, size_t row, size_t head,
                         float *out) {
    const TwoWayInputs *inputs = tasks->inputs;
    size_t size = tasks->attention->head_size;
    Heads heads = inputs->heads[role];
    cpu_apply_norm(tasks->kernels, heads.norm, out,
                   heads.values + row * inputs->stride + head * size, size);
    size_t section = size / inputs->sections;
    for (size_t start = 0; role != HEAD_VALUES && start < size; start += section) {
        tasks->kernels->rotate(out + start, inputs->turns + row * size + start, section / 2);
    }
}

static void store_strip(const void *context, size_t task, size_t worker) {
    (void)worker;
    const StoreTasks *tasks = context;
    const TwoWayAttention *attention = tasks->attention;
    size_t head = task % attention->heads;
    size_t first = task / attention->heads * STRIP;
    size_t place = tasks->inputs->first + first;
    float *queries = stored_at(attention, head, HEAD_QUERIES, place);
    for (size_t lane = 0; lane < size_min(STRIP, tasks->inputs->count - first); lane++) {
        float query[TWO_WAY_MAX_HEAD_SIZE];
        prepare_head(tasks, HEAD_QUERIES, first + lane, head, query);
        for (size_t i = 0; i < attention->head_size; i++) {
            queries[i * STRIP + lane] = query[i] * (attention->scale * LOG2_E);
        }
        for (size_t role = HEAD_KEYS; role < HEAD_ROLES; role++) {
            prepare_head(tasks, role, first + lane, head,
                         stored_at(attention, head, role, place + lane));
        }
    }
}

void cpu_store_two_way(Backend *backend, const TwoWayAttention *attention,
                       const TwoWayInputs *inputs) {
    Cpu *cpu = cpu_of(backend);
    thread_pool_run(cpu->pool, size_div_up(inputs->count, STRIP) * attention->heads, store_strip,
                    &(StoreTasks){cpu->kernels, attention, inputs});
}

typedef struct {
    const Cpu *cpu;
    const TwoWayAttention *attention;
    size_t first;
    size_t count;
    float *out;
} AttendTasks;

// Tasks that run together share a head, and so its keys and values.
static void attend_one_strip(const void *context, size_t task, size_t worker) {
    const AttendTasks *tasks = context;
    const TwoWayAttention *attention = tasks->attention;
    size_t size = attention->head_size;
    size_t strips = size_div_up(tasks->count, STRIP);
    size_t head = task / strips;
    size_t first = task % strips * STRIP;
    QueryStrip strip = {.queries = stored_at(attention, head, HEAD_QUERIES, tasks->first + first),
                        .keys = stored_at(attention, head, HEAD_KEYS, 0),
                        .values = stored_at(attention, head, HEAD_VALUES, 0),
                        .head_size = size,
                        .count = attention->rows,
                        .results = cpu_scratch(tasks->cpu, worker)};
    tasks->cpu->kernels->attend_strip(&strip, cpu_stage(tasks->cpu, worker));
    for (size_t lane = 0; lane < size_min(STRIP, tasks->count - first); lane++) {
        float *out = tasks->out + ((first + lane) * attention->heads + head) * size;
        for (size_t i = 0; i < size; i++) {
            out[i] = strip.results[i * STRIP + lane];
        }
    }
}

void cpu_attend_two_way(Backend *backend, const TwoWayAttention *attention, size_t first,
                        size_t count, float *out) {
    Cpu *cpu = cpu_of(backend);
    thread_pool_run(cpu->pool, size_div_up(count, STRIP) * attention->heads, attend_one_strip,
                    &(AttendTasks){cpu, attention, first, count, out});
}

void cpu_rehearse_two_way(Backend *backend, const TwoWayAttention *attention, size_t first,
                          size_t count, float *out) {
    (void)first;
    (void)count;
    (void)out;
    cpu_need_scratch(cpu_of(backend), attention->head_size * STRIP);
}
