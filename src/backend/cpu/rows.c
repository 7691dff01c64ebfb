// Operations that take each row by itself and need no product.
#include "backend/cpu/arithmetic.h"
#include "backend/cpu/device.h"

#define ROWS_A_TASK 8

typedef struct {
    const Kernels *kernels;
    const Matrix *table;
    const Row *rows;
    float factor;
    float *out;
} Lookup;

static void embed_row(const void *context, size_t row, size_t worker) {
    (void)worker;
    const Lookup *lookup = context;
    float *out = lookup->out + row * lookup->table->columns;
    matrix_unpack_row(lookup->table, (size_t)lookup->rows[row].token, out);
    lookup->kernels->scale(out, out, lookup->factor, lookup->table->columns);
}

void cpu_embed(Backend *backend, const Matrix *table, const Row *rows, size_t count, float factor,
               float *out) {
    Cpu *cpu = cpu_of(backend);
    thread_pool_run(cpu->pool, count, embed_row, &(Lookup){cpu->kernels, table, rows, factor, out});
}

typedef struct {
    const Cpu *cpu;
    const RowSum *sum;
} SumTasks;

static void sum_some_rows(const void *context, size_t task, size_t worker) {
    const Cpu *cpu = ((const SumTasks *)context)->cpu;
    const RowSum *sum = ((const SumTasks *)context)->sum;
    float factor = sum->factor * (sum->scalar ? *sum->scalar : 1);
    float *term = cpu_scratch(cpu, worker);
    for (size_t row = task * ROWS_A_TASK; row < size_min(sum->term.rows, (task + 1) * ROWS_A_TASK);
         row++) {
        cpu_apply_norm(cpu->kernels, sum->term.norm, term, sum->term.values + row * sum->width,
                       sum->width);
        if (sum->gates) {
            cpu->kernels->scale(term, term, nonlinear(sum->gates[row], NONLINEAR_SIGMOID),
                                sum->width);
        }
        cpu_deliver(cpu->kernels, sum->out, row * sum->width, term, sum->width);
        if (factor != 1) {
            float *out = sum->out.values + row * sum->width;
            cpu->kernels->scale(out, out, factor, sum->width);
        }
    }
}

void cpu_sum_rows(Backend *backend, const RowSum *sum) {
    Cpu *cpu = cpu_of(backend);
    thread_pool_run(cpu->pool, size_div_up(sum->term.rows, ROWS_A_TASK), sum_some_rows,
                    &(SumTasks){cpu, sum});
}

void cpu_rehearse_sum(Backend *backend, const RowSum *sum) {
    cpu_need_scratch(cpu_of(backend), sum->width);
}

void cpu_keep_rows(Backend *backend, float *values, size_t width, const uint32_t *kept,
                   size_t count) {
    (void)backend;
    for (size_t i = 0; i < count; i++) {
        memmove(values + i * width, values + kept[i] * width, width * sizeof *values);
    }
}
