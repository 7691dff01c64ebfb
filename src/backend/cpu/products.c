// Divides products among threads. A task is one strip of outputs for one band of rows, summed over
// every column, so no sum is ever split.
#include "backend/cpu/mlp.h"

// A band's activations should stay in the second-level cache while the strips pass over them, but
// each band reads all the weights again, so it must not be too short either.
#define BAND_BYTES (384 * KIB)
#define MIN_BAND_ROWS ((size_t)96)
#define BAND_ROWS_MULTIPLE 12 // Whole tiles for every kernel.

static size_t choose_band_rows(const Activations *input) {
    size_t fitting = BAND_BYTES / activations_row_size(input->kind, input->columns);
    size_t most = size_min(size_max(fitting, MIN_BAND_ROWS), MAX_BAND_ROWS);
    size_t even = size_div_up(input->rows, size_div_up(input->rows, most));
    return size_round_up(even, BAND_ROWS_MULTIPLE);
}

static Band band_at(size_t index, size_t band_rows, size_t rows) {
    return (Band){index * band_rows, size_min(band_rows, rows - index * band_rows)};
}

typedef struct {
    const Cpu *cpu;
    const Projection *projection;
    const Activations *inputs;
    size_t strips; // Of all the matrices.
    size_t band_rows;
} ProjectionTasks;

static void project_strip(const void *context, size_t task, size_t worker) {
    const ProjectionTasks *tasks = context;
    const Projection *projection = tasks->projection;
    Band band = band_at(task / tasks->strips, tasks->band_rows, projection->input.rows);
    size_t strip = task % tasks->strips;
    size_t index = 0;
    while (strip >= strip_count(projection->matrices[index])) {
        strip -= strip_count(projection->matrices[index++]);
    }
    const Matrix *matrix = projection->matrices[index];
    float *sums = cpu_scratch(tasks->cpu, worker);
    multiply_strip(tasks->cpu, worker, matrix, strip, tasks->inputs, band, sums);

    const Kernels *kernels = tasks->cpu->kernels;
    size_t count = strip_outputs(matrix, strip);
    if (projection->soft_cap != 0) {
        kernels->soft_cap(sums, band.rows * STRIP, projection->soft_cap);
    }
    for (size_t row = band.first; row < band.first + band.rows; row++) {
        float *values = sums + (row - band.first) * STRIP;
        if (projection->gated) {
            const float *gated = projection->gated + row * projection->gated_stride + strip * STRIP;
            kernels->activate(values, values, gated, count, NONLINEAR_GELU);
        }
        Destination out = {projection->outputs[index], projection->accumulate};
        cpu_deliver(kernels, out, row * matrix->rows + strip * STRIP, values, count);
    }
}

static void project_encoded(Cpu *cpu, const Projection *projection,
                            const Activations inputs[ACTIVATION_KINDS]) {
    ProjectionTasks tasks = {.cpu = cpu, .projection = projection, .inputs = inputs};
    tasks.band_rows = choose_band_rows(&inputs[activation_kind(projection->matrices[0])]);
    for (size_t i = 0; i < projection->count; i++) {
        tasks.strips += strip_count(projection->matrices[i]);
    }
    size_t bands = size_div_up(projection->input.rows, tasks.band_rows);
    thread_pool_run(cpu->pool, bands * tasks.strips, project_strip, &tasks);
}

void cpu_project(Backend *backend, const Projection *projection) {
    Cpu *cpu = cpu_of(backend);
    Activations inputs[ACTIVATION_KINDS];
    activations_encode(cpu, &projection->input, projection->matrices, projection->count, inputs);
    project_encoded(cpu, projection, inputs);
}

void cpu_rehearse_project(Backend *backend, const Projection *projection) {
    Cpu *cpu = cpu_of(backend);
    for (size_t i = 0; i < projection->count; i++) {
        activations_rehearse(cpu, &projection->input, projection->matrices[i]);
    }
    cpu_need_scratch(cpu, size_min(projection->input.rows, MAX_BAND_ROWS) * STRIP);
}

typedef struct {
    const Cpu *cpu;
    const GatedMlp *mlp;
    const Activations *inputs;
    const Activations *hidden;
    size_t band_rows;
} GateTasks;

static void gate_strip(const void *context, size_t task, size_t worker) {
    const GateTasks *tasks = context;
    size_t strips = strip_count(&tasks->mlp->gate);
    Band band = band_at(task / strips, tasks->band_rows, tasks->hidden->rows);
    mlp_write_hidden(tasks->cpu, worker, tasks->mlp, task % strips, tasks->inputs, band,
                     tasks->hidden);
}

void cpu_run_mlp(Backend *backend, const GatedMlp *mlp, const Input *input, Destination out) {
    Cpu *cpu = cpu_of(backend);
    Activations inputs[ACTIVATION_KINDS];
    activations_encode(cpu, input, (const Matrix *[]){&mlp->gate, &mlp->up}, 2, inputs);

    ActivationKind kind = activation_kind(&mlp->down);
    Activations hidden[ACTIVATION_KINDS];
    hidden[kind] =
        (Activations){kind, input->rows, mlp->down.columns, cpu->areas[AREA_HIDDEN].memory};
    size_t band_rows = choose_band_rows(&inputs[activation_kind(&mlp->gate)]);
    GateTasks tasks = {cpu, mlp, inputs, &hidden[kind], band_rows};
    size_t bands = size_div_up(input->rows, band_rows);
    thread_pool_run(cpu->pool, bands * strip_count(&mlp->gate), gate_strip, &tasks);

    Projection down = {.input.rows = input->rows,
                       .count = 1,
                       .matrices = {&mlp->down},
                       .outputs = {out.values},
                       .accumulate = out.accumulate};
    project_encoded(cpu, &down, hidden);
}

void cpu_rehearse_mlp(Backend *backend, const GatedMlp *mlp, const Input *input, Destination out) {
    (void)out;
    mlp_rehearse(cpu_of(backend), mlp, input, input->rows);
}
