// The operations that only drafting heads use.
#include <math.h>

#include "backend/cpu/device.h"

#define MOVES_A_TASK 8

typedef struct {
    const Kernels *kernels;
    const RowMove *moves;
    size_t count;
    size_t width;
    Norm norm;
} MoveTasks;

static void move_some_rows(const void *context, size_t task, size_t worker) {
    (void)worker;
    const MoveTasks *tasks = context;
    size_t end = size_min(tasks->count, (task + 1) * MOVES_A_TASK);
    for (size_t i = task * MOVES_A_TASK; i < end; i++) {
        RowMove move = tasks->moves[i];
        cpu_apply_norm(tasks->kernels, tasks->norm, move.to, move.from, tasks->width);
    }
}

void cpu_move_rows(Backend *backend, const RowMove *moves, size_t count, size_t width, Norm norm) {
    Cpu *cpu = cpu_of(backend);
    thread_pool_run(cpu->pool, size_div_up(count, MOVES_A_TASK), move_some_rows,
                    &(MoveTasks){cpu->kernels, moves, count, width, norm});
}

typedef struct {
    const Clusters *clusters;
    const float *scores;
    float *logits;
} MaskTasks;

// Of equal scores the earlier is better. Most clusters meet enough betters after a few looks.
static bool is_chosen(const Clusters *clusters, const float *scores, size_t cluster) {
    size_t betters = 0;
    for (size_t i = 0; i < clusters->count && betters < clusters->chosen; i++) {
        betters += i < cluster ? scores[i] >= scores[cluster] : scores[i] > scores[cluster];
    }
    return betters < clusters->chosen;
}

static void mask_row(const void *context, size_t row, size_t worker) {
    (void)worker;
    const MaskTasks *tasks = context;
    const Clusters *clusters = tasks->clusters;
    float *logits = tasks->logits + row * clusters->count * clusters->size;
    for (size_t cluster = 0; cluster < clusters->count; cluster++) {
        if (is_chosen(clusters, tasks->scores + row * clusters->count, cluster)) {
            continue;
        }
        const float *tokens = clusters->tokens + cluster * clusters->size;
        for (size_t i = 0; i < clusters->size; i++) {
            logits[(int32_t)tokens[i]] = -INFINITY;
        }
    }
}

void cpu_mask_clusters(Backend *backend, const Clusters *clusters, const float *scores, size_t rows,
                       float *logits) {
    thread_pool_run(cpu_of(backend)->pool, rows, mask_row, &(MaskTasks){clusters, scores, logits});
}
