// Measures what the back end's threads can read and multiply, with nothing else in the way.
#include "backend/cpu/device.h"
#include "base/system.h"

// Well past the last-level cache, if the budget allows.
#define MOST_READ (512 * MIB)
#define READ_TASK MIB
#define ROUNDS_A_TASK 10000
#define TASKS_A_THREAD 64
#define TRIALS 5

typedef struct {
    const Kernels *kernels;
    uint8_t *memory;
    double (*arithmetic)(size_t rounds);
} Probe;

static void touch_task(const void *context, size_t task, size_t worker) {
    (void)worker;
    memset(((const Probe *)context)->memory + task * READ_TASK, 1, READ_TASK);
}

static void read_task(const void *context, size_t task, size_t worker) {
    (void)worker;
    const Probe *probe = context;
    probe->kernels->probe_read(probe->memory + task * READ_TASK, READ_TASK);
}

static void arithmetic_task(const void *context, size_t task, size_t worker) {
    (void)task;
    (void)worker;
    ((const Probe *)context)->arithmetic(ROUNDS_A_TASK);
}

static double best_task_rate(Cpu *cpu, size_t tasks, TaskFunction *function, const Probe *probe) {
    double best = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        double start = system_seconds();
        thread_pool_run(cpu->pool, tasks, function, probe);
        double rate = (double)tasks / (system_seconds() - start);
        best = rate > best ? rate : best;
    }
    return best;
}

static double arithmetic_rate(Cpu *cpu, double (*arithmetic)(size_t rounds)) {
    size_t tasks = TASKS_A_THREAD * thread_pool_size(cpu->pool);
    Probe probe = {.arithmetic = arithmetic};
    return arithmetic(ROUNDS_A_TASK) * best_task_rate(cpu, tasks, arithmetic_task, &probe);
}

bool cpu_measure(Backend *backend, Roofline *roofline, Error *error) {
    Cpu *cpu = cpu_of(backend);
    size_t tasks = size_max(1, size_min(MOST_READ, budget_left(cpu->base.budget) / 2) / READ_TASK);
    Probe probe = {cpu->kernels, budget_alloc(cpu->base.budget, tasks * READ_TASK, error), NULL};
    if (!probe.memory) {
        return false;
    }
    thread_pool_run(cpu->pool, tasks, touch_task, &probe);
    roofline->read_bytes = READ_TASK * best_task_rate(cpu, tasks, read_task, &probe);
    budget_free(probe.memory);
    roofline->integer_ops = arithmetic_rate(cpu, cpu->kernels->probe_integer);
    roofline->float_ops = arithmetic_rate(cpu, cpu->kernels->probe_float);
    roofline->bf16_ops = arithmetic_rate(cpu, cpu->kernels->probe_bf16);
    return true;
}
