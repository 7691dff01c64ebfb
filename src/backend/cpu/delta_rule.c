// Gated DeltaNet, in its recurrent form for any number of rows, so that chunking changes no bit.
// The convolution is shared out by rows; the recurrence, by sequences and value heads.
//
// A layer's state is [value head][value size / 64][key size][64], so that a lane is a column of
// the state, and then the convolution's last inputs, [taps - 1][channels], oldest first.
// The drafts that it saves follow.
#include "backend/cpu/arithmetic.h"
#include "backend/cpu/device.h"
#include "base/elementary.h"

#define L2_EPSILON 1e-6F
// The recurrence takes this many rows at a time, so that they stay in the cache for every strip.
#define PASS_ROWS ((size_t)128)

typedef struct {
    const Cpu *cpu;
    const DeltaRule *rule;
    const DeltaInputs *inputs;
    float *out;
    size_t channels;
    float *prepared;        // [rows][channels], convolved and normalized.
    const uint32_t *starts; // [sequences + 1], in rows.
} Delta;

static size_t head_floats(DeltaShape shape) {
    return shape.key_size * size_round_up(shape.value_size, STRIP);
}

size_t cpu_delta_state_size(DeltaShape shape) {
    size_t floats =
        shape.value_heads * head_floats(shape) + (shape.taps - 1) * delta_channels(shape);
    return size_round_up(floats * sizeof(float), BUDGET_ALIGNMENT);
}

// A record is a row's query, key and value for one head. A pass's are first copied side by side: in
// place, they would all fall in the same cache sets.
static size_t record_floats(DeltaShape shape) {
    return size_round_up(2 * shape.key_size, LANES) + size_round_up(shape.value_size, STRIP);
}

// The records, their gates, and the input.
size_t cpu_delta_draft_size(DeltaShape shape) {
    size_t head_size = record_floats(shape) * sizeof(float) + sizeof(DeltaGates);
    return size_round_up(shape.value_heads * head_size + delta_channels(shape) * sizeof(float),
                         BUDGET_ALIGNMENT);
}

static float *head_state(const Delta *delta, size_t row, size_t head) {
    uint8_t *page = delta->inputs->rows[row].pages[STATE_RECURRENT][0];
    return (float *)(page + delta->inputs->page_offset) + head * head_floats(delta->rule->shape);
}

typedef struct {
    float *records;    // [value heads]
    DeltaGates *gates; // [value heads]
    float *input;      // [channels]
} SavedDraft;

static SavedDraft saved_draft(const Delta *delta, size_t row, size_t index) {
    DeltaShape shape = delta->rule->shape;
    size_t offset = cpu_delta_state_size(shape) + index * cpu_delta_draft_size(shape);
    SavedDraft saved = {.records = head_state(delta, row, 0) + offset / sizeof(float)};
    saved.gates = (DeltaGates *)(saved.records + shape.value_heads * record_floats(shape));
    saved.input = (float *)(saved.gates + shape.value_heads);
    return saved;
}

// The convolution's input `back` tokens before `row`: an earlier row, a draft that stood, or part
// of the state.
static const float *earlier_input(const Delta *delta, size_t row, size_t back) {
    const Row *rows = delta->inputs->rows;
    DeltaShape shape = delta->rule->shape;
    for (; back > 0 && row > 0 && rows[row - 1].sequence == rows[row].sequence; back--) {
        row--;
    }
    if (back == 0) {
        return delta->inputs->mixed + row * delta->channels;
    }
    if (back <= rows[row].replayed) {
        return saved_draft(delta, row, rows[row].replayed - back).input;
    }
    back -= rows[row].replayed;
    return head_state(delta, row, shape.value_heads) + (shape.taps - 1 - back) * delta->channels;
}

static void prepare_row(const void *context, size_t row, size_t worker) {
    (void)worker;
    const Delta *delta = context;
    const Kernels *kernels = delta->cpu->kernels;
    DeltaShape shape = delta->rule->shape;
    const float *inputs[DELTA_MAX_TAPS];
    for (size_t tap = 0; tap < shape.taps; tap++) {
        inputs[tap] = earlier_input(delta, row, shape.taps - 1 - tap);
    }
    float *out = delta->prepared + row * delta->channels;
    kernels->convolve(out, inputs, delta->rule->convolution, shape.taps, delta->channels);

    // Dividing by the length is an RMS norm over the root of the size. Queries divide by it again.
    float size = (float)shape.key_size;
    for (size_t head = 0; head < 2 * shape.key_heads; head++) {
        float *vector = out + head * shape.key_size;
        kernels->normalize(vector, vector, NULL, shape.key_size, L2_EPSILON / size);
        kernels->scale(vector, vector, 1 / (head < shape.key_heads ? size : sqrtf(size)),
                       shape.key_size);
    }
}

// The rows from `drafts` to `end` are a sequence's drafts.
static void remember_inputs(const Delta *delta, size_t drafts, size_t end) {
    DeltaShape shape = delta->rule->shape;
    size_t last_row = drafts - 1;
    float *history = head_state(delta, last_row, shape.value_heads);
    for (size_t i = 0; i + 1 < shape.taps; i++) {
        memcpy(history + i * delta->channels, earlier_input(delta, last_row, shape.taps - 2 - i),
               delta->channels * sizeof(float));
    }
    for (size_t row = drafts; row < end; row++) {
        memcpy(saved_draft(delta, row, row - drafts).input, earlier_input(delta, row, 0),
               delta->channels * sizeof(float));
    }
}

static DeltaGates gates_of(const Delta *delta, size_t row, size_t head, double rate) {
    size_t at = row * delta->rule->shape.value_heads + head;
    double step = delta->inputs->steps[at] + delta->rule->step_biases[head];
    return (DeltaGates){.decay = (float)elementary_exp(-rate * softplus(step)),
                        .strength = nonlinear(delta->inputs->strengths[at], NONLINEAR_SIGMOID)};
}

// Consecutive rows of one sequence, in one value head.
typedef struct {
    const Delta *delta;
    size_t head;
    size_t first;
    size_t count;
    float *records; // [count]
    DeltaGates gates[PASS_ROWS];
} Pass;

static float *values_of(const Pass *pass, size_t index) {
    DeltaShape shape = pass->delta->rule->shape;
    return pass->records + index * record_floats(shape) + size_round_up(2 * shape.key_size, LANES);
}

static void gather_rows(Pass *pass, size_t first, size_t count) {
    const Delta *delta = pass->delta;
    const Kernels *kernels = delta->cpu->kernels;
    DeltaShape shape = delta->rule->shape;
    size_t key_head = pass->head / (shape.value_heads / shape.key_heads);
    size_t keys_width = shape.key_heads * shape.key_size;
    double rate = elementary_exp(delta->rule->log_rates[pass->head]);
    pass->first = first;
    pass->count = count;
    for (size_t i = 0; i < count; i++) {
        const float *row = delta->prepared + (first + i) * delta->channels;
        float *record = pass->records + i * record_floats(shape);
        float *values = values_of(pass, i);
        kernels->scale(record, row + key_head * shape.key_size, 1, shape.key_size);
        kernels->scale(record + shape.key_size, row + keys_width + key_head * shape.key_size, 1,
                       shape.key_size);
        kernels->scale(values, row + 2 * keys_width + pass->head * shape.value_size, 1,
                       shape.value_size);
        memset(values + shape.value_size, 0, -shape.value_size % STRIP * sizeof(float));
        pass->gates[i] = gates_of(delta, first + i, pass->head, rate);
    }
}

static void save_drafts(const Pass *pass) {
    size_t floats = record_floats(pass->delta->rule->shape);
    for (size_t i = 0; i < pass->count; i++) {
        SavedDraft saved = saved_draft(pass->delta, pass->first, i);
        memcpy(saved.records + pass->head * floats, pass->records + i * floats,
               floats * sizeof(float));
        saved.gates[pass->head] = pass->gates[i];
    }
}

// Those that stood before `row`, the first of its sequence.
static void gather_saved_drafts(Pass *pass, size_t row) {
    size_t floats = record_floats(pass->delta->rule->shape);
    pass->count = pass->delta->inputs->rows[row].replayed;
    for (size_t i = 0; i < pass->count; i++) {
        SavedDraft saved = saved_draft(pass->delta, row, i);
        memcpy(pass->records + i * floats, saved.records + pass->head * floats,
               floats * sizeof(float));
        pass->gates[i] = saved.gates[pass->head];
    }
}

// Replaces the records' values with their results.
static void advance_state(const Pass *pass, float *state) {
    DeltaShape shape = pass->delta->rule->shape;
    for (size_t column = 0; column < shape.value_size; column += STRIP) {
        pass->delta->cpu->kernels->advance_delta(
            &(DeltaStrip){.state = state + column * shape.key_size,
                          .key_size = shape.key_size,
                          .rows = pass->count,
                          .stride = record_floats(shape),
                          .queries = pass->records,
                          .keys = pass->records + shape.key_size,
                          .values = values_of(pass, 0) + column,
                          .gates = pass->gates});
    }
}

static void write_results(const Pass *pass) {
    const Delta *delta = pass->delta;
    const Kernels *kernels = delta->cpu->kernels;
    DeltaShape shape = delta->rule->shape;
    for (size_t i = 0; i < pass->count; i++) {
        size_t at = ((pass->first + i) * shape.value_heads + pass->head) * shape.value_size;
        float *result = values_of(pass, i);
        cpu_apply_norm(kernels, delta->rule->norm, result, result, shape.value_size);
        kernels->activate(delta->out + at, delta->inputs->gates + at, result, shape.value_size,
                          NONLINEAR_SILU);
    }
}

// Drafts run on a copy of the head's state, which stays in the core's cache.
static void try_drafts(Pass *pass, const float *state, size_t first, size_t count) {
    DeltaShape shape = pass->delta->rule->shape;
    float *spare = pass->records + count * record_floats(shape);
    memcpy(spare, state, head_floats(shape) * sizeof(float));
    gather_rows(pass, first, count);
    save_drafts(pass);
    advance_state(pass, spare);
    write_results(pass);
}

static void advance_head(const void *context, size_t task, size_t worker) {
    const Delta *delta = context;
    const Row *rows = delta->inputs->rows;
    size_t head = task % delta->rule->shape.value_heads;
    const uint32_t *starts = delta->starts + task / delta->rule->shape.value_heads;
    float *state = head_state(delta, starts[0], head);
    Pass pass = {.delta = delta, .head = head, .records = cpu_scratch(delta->cpu, worker)};
    if (rows[starts[0]].replayed > 0) {
        gather_saved_drafts(&pass, starts[0]);
        advance_state(&pass, state);
    }
    size_t drafts = starts[1];
    while (rows[drafts - 1].is_draft) {
        drafts--;
    }
    for (size_t first = starts[0]; first < drafts; first += PASS_ROWS) {
        gather_rows(&pass, first, size_min(PASS_ROWS, drafts - first));
        advance_state(&pass, state);
        write_results(&pass);
    }
    if (drafts < starts[1]) {
        try_drafts(&pass, state, drafts, starts[1] - drafts);
    }
    if (head == 0) {
        remember_inputs(delta, drafts, starts[1]);
    }
}

void cpu_run_delta_rule(Backend *backend, const DeltaRule *rule, const DeltaInputs *inputs,
                        float *out) {
    Cpu *cpu = cpu_of(backend);
    uint32_t *starts = cpu->areas[AREA_RUNS].memory;
    size_t sequences = 0;
    for (size_t row = 0; row < inputs->row_count; row++) {
        if (row == 0 || inputs->rows[row].sequence != inputs->rows[row - 1].sequence) {
            starts[sequences++] = (uint32_t)row;
        }
    }
    starts[sequences] = (uint32_t)inputs->row_count;
    Delta delta = {
        cpu,   rule, inputs, out, delta_channels(rule->shape), cpu->areas[AREA_RESULTS].memory,
        starts};
    thread_pool_run(cpu->pool, inputs->row_count, prepare_row, &delta);
    thread_pool_run(cpu->pool, sequences * rule->shape.value_heads, advance_head, &delta);
}

void cpu_rehearse_delta_rule(Backend *backend, const DeltaRule *rule, const DeltaInputs *inputs,
                             float *out) {
    (void)out;
    Cpu *cpu = cpu_of(backend);
    cpu_need_area(cpu, AREA_RUNS, (inputs->row_count + 1) * sizeof(uint32_t));
    cpu_need_area(cpu, AREA_RESULTS,
                  inputs->row_count * delta_channels(rule->shape) * sizeof(float));
    size_t records = size_max(size_min(inputs->row_count, PASS_ROWS), inputs->most_drafts);
    size_t spare = inputs->most_drafts > 0 ? head_floats(rule->shape) : 0;
    cpu_need_scratch(cpu, records * record_floats(rule->shape) + spare);
}
