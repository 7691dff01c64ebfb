// Runs routed experts, a wave of them at a time. Each choice's result gets a row of its own, and a
// token's are summed at the end, so the order in which experts arrive changes nothing.
#include "backend/cpu/mlp.h"
#include "backend/cpu/routes.h"

#define WAVE_EXPERTS 16
#define ROWS_A_TASK 4

// One expert, with the rows that chose it.
typedef struct {
    GatedMlp mlp;
    const uint32_t *choices;
    size_t rows;
    Activations inputs[ACTIVATION_KINDS];
    Activations hidden[ACTIVATION_KINDS];
} Assignment;

typedef struct {
    const Cpu *cpu;
    const Experts *experts;
    Routes routes;
    size_t rows;
    Activations inputs[ACTIVATION_KINDS]; // Of every row.
    float *results;                       // [choices][width]
    Destination out;

    Assignment wave[WAVE_EXPERTS];
    size_t wave_count;
    size_t wave_rows;
} Mixture;

// Enough for an expert that every row chose, and for one row's choices.
static size_t wave_capacity(size_t rows) {
    return size_max(rows, WAVE_EXPERTS);
}

static void copy_row(const Activations *to, size_t to_row, const Activations *from,
                     size_t from_row) {
    if (activations_are_floats(from->kind)) {
        memcpy((float *)to->data + to_row * to->columns,
               (const float *)from->data + from_row * from->columns, from->columns * sizeof(float));
        return;
    }
    for (size_t chunk = 0; chunk < size_div_up(from->columns, CHUNK_COLUMNS); chunk++) {
        ((Chunk *)to->data)[chunk * to->rows + to_row] =
            ((const Chunk *)from->data)[chunk * from->rows + from_row];
    }
}

static void gather_rows(const void *context, size_t task, size_t worker) {
    (void)worker;
    const Mixture *mixture = context;
    const Assignment *assignment = &mixture->wave[task];
    for (size_t kind = 0; kind < ACTIVATION_KINDS; kind++) {
        const Activations *all = &mixture->inputs[kind];
        for (size_t row = 0; assignment->inputs[kind].data != all->data && row < assignment->rows;
             row++) {
            copy_row(&assignment->inputs[kind], row, all,
                     assignment->choices[row] / mixture->experts->chosen);
        }
    }
}

static Band band_from(const Assignment *assignment, size_t first) {
    return (Band){first, size_min(MAX_BAND_ROWS, assignment->rows - first)};
}

static void hidden_strip(const void *context, size_t task, size_t worker) {
    const Mixture *mixture = context;
    size_t strips = strip_count(&mixture->wave[0].mlp.gate);
    const Assignment *assignment = &mixture->wave[task / strips];
    const Activations *hidden = &assignment->hidden[activation_kind(&assignment->mlp.down)];
    for (size_t first = 0; first < assignment->rows; first += MAX_BAND_ROWS) {
        mlp_write_hidden(mixture->cpu, worker, &assignment->mlp, task % strips, assignment->inputs,
                         band_from(assignment, first), hidden);
    }
}

static void result_strip(const void *context, size_t task, size_t worker) {
    const Mixture *mixture = context;
    size_t strips = strip_count(&mixture->wave[0].mlp.down);
    const Assignment *assignment = &mixture->wave[task / strips];
    const Matrix *down = &assignment->mlp.down;
    size_t strip = task % strips;
    float *sums = cpu_scratch(mixture->cpu, worker);
    for (size_t first = 0; first < assignment->rows; first += MAX_BAND_ROWS) {
        Band band = band_from(assignment, first);
        multiply_strip(mixture->cpu, worker, down, strip, assignment->hidden, band, sums);
        for (size_t row = 0; row < band.rows; row++) {
            float *out =
                mixture->results + assignment->choices[first + row] * down->rows + strip * STRIP;
            mixture->cpu->kernels->scale(out, sums + row * STRIP, 1, strip_outputs(down, strip));
        }
    }
}

static void run_wave(Mixture *mixture) {
    ThreadPool *pool = mixture->cpu->pool;
    const Matrix *matrices = mixture->experts->bank.matrices;
    size_t count = mixture->wave_count;
    thread_pool_run(pool, mixture->rows > 1 ? count : 0, gather_rows, mixture);
    thread_pool_run(pool, count * strip_count(&matrices[EXPERT_GATE]), hidden_strip, mixture);
    thread_pool_run(pool, count * strip_count(&matrices[EXPERT_DOWN]), result_strip, mixture);
    mixture->wave_count = 0;
    mixture->wave_rows = 0;
}

// An expert's share of a workspace area.
static Activations place_rows(const Mixture *mixture, size_t area, ActivationKind kind, size_t rows,
                              size_t columns) {
    uint8_t *memory = mixture->cpu->areas[area].memory;
    return (Activations){kind, rows, columns,
                         memory + mixture->wave_rows * activations_row_size(kind, columns)};
}

static void add_to_wave(Mixture *mixture, ReadyExpert ready) {
    const uint32_t *starts = mixture->routes.starts + ready.expert;
    size_t rows = starts[1] - starts[0];
    if (mixture->wave_rows + rows > wave_capacity(mixture->rows)) {
        run_wave(mixture);
    }
    Assignment *assignment = &mixture->wave[mixture->wave_count++];
    assignment->mlp = expert_mlp(mixture->experts, ready.block);
    assignment->choices = mixture->routes.grouped + starts[0];
    assignment->rows = rows;
    for (ActivationKind kind = 0; kind < ACTIVATION_KINDS; kind++) {
        Activations all = mixture->inputs[kind];
        bool gathers = all.data && rows < all.rows;
        assignment->inputs[kind] =
            gathers ? place_rows(mixture, AREA_GATHERED + kind, kind, rows, all.columns) : all;
    }
    const Matrix *down = &assignment->mlp.down;
    ActivationKind kind = activation_kind(down);
    assignment->hidden[kind] = place_rows(mixture, AREA_HIDDEN, kind, rows, down->columns);
    mixture->wave_rows += rows;
}

static size_t next_resident(const Mixture *mixture, size_t done, ReadyExpert ready[WAVE_EXPERTS]) {
    const ExpertBank *bank = &mixture->experts->bank;
    size_t count = size_min(WAVE_EXPERTS, *mixture->routes.needed_count - done);
    for (size_t i = 0; i < count; i++) {
        uint32_t expert = mixture->routes.needed[done + i];
        ready[i] = (ReadyExpert){expert, (uint8_t *)bank->blocks + expert * bank->block_size};
    }
    return count;
}

// A few rows are divided by columns too, since their results lie in the caches of many cores.
static size_t summed_columns(const Mixture *mixture) {
    size_t width = mixture->experts->bank.matrices[EXPERT_DOWN].rows;
    size_t threads = thread_pool_size(mixture->cpu->pool);
    size_t parts = size_div_up(threads, size_div_up(mixture->rows, ROWS_A_TASK));
    return size_round_up(size_div_up(width, parts), STRIP);
}

static void sum_results(const void *context, size_t task, size_t worker) {
    const Mixture *mixture = context;
    const Kernels *kernels = mixture->cpu->kernels;
    size_t width = mixture->experts->bank.matrices[EXPERT_DOWN].rows;
    size_t chosen = mixture->experts->chosen;
    size_t columns = summed_columns(mixture);
    size_t parts = size_div_up(width, columns);
    size_t column = task % parts * columns;
    size_t count = size_min(columns, width - column);
    size_t first = task / parts * ROWS_A_TASK;
    float *sum = cpu_scratch(mixture->cpu, worker);
    for (size_t row = first; row < size_min(mixture->rows, first + ROWS_A_TASK); row++) {
        memset(sum, 0, count * sizeof *sum);
        for (size_t choice = row * chosen; choice < (row + 1) * chosen; choice++) {
            kernels->add_scaled(sum, mixture->results + choice * width + column,
                                mixture->routes.weights[choice], count);
        }
        cpu_deliver(kernels, mixture->out, row * width + column, sum, count);
    }
}

void cpu_run_experts(Backend *backend, const Experts *experts, ExpertSource *source,
                     const Input *input, Destination out) {
    Cpu *cpu = cpu_of(backend);
    Mixture mixture = {.cpu = cpu,
                       .experts = experts,
                       .routes = cpu_routes(backend, experts, input->rows),
                       .rows = input->rows,
                       .results = cpu->areas[AREA_RESULTS].memory,
                       .out = out};
    const Matrix *matrices = experts->bank.matrices;
    activations_encode(cpu, input, (const Matrix *[]){&matrices[EXPERT_GATE], &matrices[EXPERT_UP]},
                       2, mixture.inputs);
    for (size_t done = 0, count = 1; count > 0; done += count) {
        ReadyExpert ready[WAVE_EXPERTS];
        count = source ? source->next(source, ready, WAVE_EXPERTS)
                       : next_resident(&mixture, done, ready);
        for (size_t i = 0; i < count; i++) {
            add_to_wave(&mixture, ready[i]);
        }
        run_wave(&mixture);
    }
    size_t parts = size_div_up(matrices[EXPERT_DOWN].rows, summed_columns(&mixture));
    thread_pool_run(cpu->pool, parts * size_div_up(input->rows, ROWS_A_TASK), sum_results,
                    &mixture);
}

void cpu_rehearse_experts(Backend *backend, const Experts *experts, ExpertSource *source,
                          const Input *input, Destination out) {
    (void)source;
    (void)out;
    Cpu *cpu = cpu_of(backend);
    const Matrix *matrices = experts->bank.matrices;
    GatedMlp mlp = {matrices[EXPERT_GATE], matrices[EXPERT_UP], matrices[EXPERT_DOWN],
                    experts->nonlinearity};
    size_t capacity = wave_capacity(input->rows);
    mlp_rehearse(cpu, &mlp, input, capacity);
    for (size_t which = EXPERT_GATE; which <= EXPERT_UP; which++) {
        ActivationKind kind = activation_kind(&matrices[which]);
        cpu_need_area(cpu, AREA_GATHERED + kind,
                      capacity * activations_row_size(kind, mlp.gate.columns));
    }
    cpu_need_area(cpu, AREA_RESULTS, input->rows * experts->chosen * mlp.down.rows * sizeof(float));
    cpu_need_scratch(cpu, mlp.down.rows);
}
