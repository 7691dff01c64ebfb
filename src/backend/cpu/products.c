// Divides products among threads. A task is one strip of outputs for one band of rows, summed over
// every column, so no sum is ever split.
#include "backend/cpu/strip_product.h"

// A band's activations should stay in the second-level cache while the strips pass over them, but
// each band reads all the weights again, so it must not be too short either.
#define BAND_BYTES (384 * KIB)
#define MIN_BAND_ROWS ((size_t)96)
#define MAX_BAND_ROWS ((size_t)264)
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

    size_t count = strip_outputs(matrix, strip);
    for (size_t row = 0; row < band.rows; row++) {
        float *out = projection->outputs[index] + (band.first + row) * matrix->rows + strip * STRIP;
        if (projection->accumulate) {
            tasks->cpu->kernels->add_scaled(out, sums + row * STRIP, 1, count);
        } else {
            tasks->cpu->kernels->scale(out, sums + row * STRIP, 1, count);
        }
    }
}

static void project_encoded(Cpu *cpu, const Projection *projection,
                            const Activations inputs[ACTIVATION_KINDS]) {
    ProjectionTasks tasks = {.cpu = cpu, .projection = projection, .inputs = inputs};
    tasks.band_rows = choose_band_rows(&inputs[activation_kind(projection->matrices[0]->format)]);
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

// A strip is a whole number of activation blocks, so the hidden values go straight from the
// worker's cache into the form that `down` reads.
static void gate_strip(const void *context, size_t task, size_t worker) {
    const GateTasks *tasks = context;
    const GatedMlp *mlp = tasks->mlp;
    const Kernels *kernels = tasks->cpu->kernels;
    size_t strip = task % strip_count(&mlp->gate);
    Band band = band_at(task / strip_count(&mlp->gate), tasks->band_rows, tasks->hidden->rows);
    float *gate = cpu_scratch(tasks->cpu, worker);
    float *up = gate + band.rows * STRIP;
    multiply_strip(tasks->cpu, worker, &mlp->gate, strip, tasks->inputs, band, gate);
    multiply_strip(tasks->cpu, worker, &mlp->up, strip, tasks->inputs, band, up);
    kernels->swiglu(gate, up, band.rows * STRIP);
    for (size_t row = 0; row < band.rows; row++) {
        activations_write(kernels, tasks->hidden, band.first + row, strip * STRIP,
                          gate + row * STRIP, strip_outputs(&mlp->gate, strip));
    }
}

void cpu_add_mlp(Backend *backend, const GatedMlp *mlp, const Input *input, float *residual) {
    Cpu *cpu = cpu_of(backend);
    Activations inputs[ACTIVATION_KINDS];
    activations_encode(cpu, input, (const Matrix *[]){&mlp->gate, &mlp->up}, 2, inputs);

    ActivationKind kind = activation_kind(mlp->down.format);
    Activations hidden[ACTIVATION_KINDS];
    hidden[kind] =
        (Activations){kind, input->rows, mlp->down.columns, cpu->areas[AREA_HIDDEN].memory};
    size_t band_rows = choose_band_rows(&inputs[activation_kind(mlp->gate.format)]);
    GateTasks tasks = {cpu, mlp, inputs, &hidden[kind], band_rows};
    size_t bands = size_div_up(input->rows, band_rows);
    thread_pool_run(cpu->pool, bands * strip_count(&mlp->gate), gate_strip, &tasks);

    Projection down = {.input.rows = input->rows,
                       .count = 1,
                       .matrices = {&mlp->down},
                       .outputs = {residual},
                       .accumulate = true};
    project_encoded(cpu, &down, hidden);
}

void cpu_rehearse_mlp(Backend *backend, const GatedMlp *mlp, const Input *input, float *residual) {
    (void)residual;
    Cpu *cpu = cpu_of(backend);
    activations_rehearse(cpu, input, &mlp->gate);
    activations_rehearse(cpu, input, &mlp->up);
    size_t row_size = activations_row_size(activation_kind(mlp->down.format), mlp->down.columns);
    cpu_need_area(cpu, AREA_HIDDEN, input->rows * row_size);
    cpu_need_scratch(cpu, 2 * size_min(input->rows, MAX_BAND_ROWS) * STRIP);
}
