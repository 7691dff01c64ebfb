// Counts by running the forward pass through a table of operations that only keep a tally.
#include "models/work.h"

#include <math.h>

#include "base/checked.h"
#include "models/loaded.h"

// Stands in for one side's back end.
typedef struct {
    Backend base;
    Side side;
    const Backend *host;
    Work *work;
    Effort *effort;
    const float *logits;
} Tally;

static void add_effort(Effort *total, Effort part) {
    total->bytes += part.bytes;
    total->integer_ops += part.integer_ops;
    total->float_ops += part.float_ops;
    total->bf16_ops += part.bf16_ops;
}

static void count_effort(Backend *backend, OperationKind kind, Effort effort) {
    Tally *tally = (Tally *)backend;
    add_effort(tally->effort, effort);
    if (tally->effort == &tally->work->main) {
        add_effort(&tally->work->operations[kind], effort);
    }
}

// `copies` is how many matrices of this shape are read.
static void count_products(Backend *backend, OperationKind kind, const Matrix *matrix, size_t rows,
                           double copies) {
    Tally *tally = (Tally *)backend;
    const Backend *home = matrix->on_host ? tally->host : backend;
    Effort effort = {.bytes = copies * (double)home->matrix_size(matrix)};
    *(format_multiplies_floats(matrix->format) ? &effort.float_ops : &effort.integer_ops) =
        2.0 * (double)(rows * matrix->rows * matrix->columns);
    effort.bf16_ops = matrix_multiplies_bf16(matrix) ? effort.float_ops : 0;
    if (matrix->on_host) {
        add_effort(&tally->work->host_weights, effort);
    } else {
        count_effort(backend, kind, effort);
    }
}

static void count_projection(Backend *backend, const Projection *projection) {
    OperationKind kind = projection_kind(projection, ((Tally *)backend)->logits);
    for (size_t i = 0; i < projection->count; i++) {
        count_products(backend, kind, projection->matrices[i], projection->input.rows, 1);
    }
}

static void count_mlp(Backend *backend, const GatedMlp *mlp, const Input *input, Destination out) {
    (void)out;
    count_products(backend, OPERATION_MLP, &mlp->gate, input->rows, 1);
    count_products(backend, OPERATION_MLP, &mlp->up, input->rows, 1);
    count_products(backend, OPERATION_MLP, &mlp->down, input->rows, 1);
}

static void count_attention(Backend *backend, const KvAccess *cache, const Queries *queries,
                            float *out) {
    (void)out;
    Effort effort = {0};
    for (size_t row = 0; row < cache->row_count; row++) {
        size_t seen = (size_t)cache->rows[row].last_visible + 1;
        double keys = (double)(cache->window ? size_min(seen, cache->window) : seen);
        effort.float_ops += 4 * keys * (double)(queries->heads * cache->format.head_size);
        if (row + 1 == cache->row_count ||
            cache->rows[row + 1].sequence != cache->rows[row].sequence) {
            effort.bytes += keys * (double)backend->kv_page_size(cache->format) / KV_PAGE_TOKENS;
        }
    }
    count_effort(backend, OPERATION_ATTENTION, effort);
}

// As if each row chose its experts at random.
static void count_experts(Backend *backend, const Experts *experts, ExpertSource *source,
                          const Input *input, Destination out) {
    (void)source;
    (void)out;
    double count = (double)experts->bank.count;
    double unused = pow(1 - (double)experts->chosen / count, (double)input->rows);
    for (size_t which = 0; which < EXPERT_MATRICES; which++) {
        count_products(backend, OPERATION_EXPERTS, &experts->bank.matrices[which],
                       input->rows * experts->chosen, count * (1 - unused));
    }
    Tally *tally = (Tally *)backend;
    if (tally->side == SIDE_HOST || experts->bank.matrices->on_host) {
        tally->work->expert_bytes += count * (1 - unused) * (double)experts->bank.block_size;
    }
}

// Each number of the state is decayed, updated, and read twice.
static void count_delta_rule(Backend *backend, const DeltaRule *rule, const DeltaInputs *inputs,
                             float *out) {
    (void)out;
    DeltaShape shape = rule->shape;
    size_t numbers = shape.value_heads * shape.key_size * shape.value_size;
    size_t sequences = (size_t)inputs->rows[inputs->row_count - 1].sequence + 1;
    Effort effort = {.bytes = (double)(sequences * backend->delta_state_size(shape)),
                     .float_ops = 7.0 * (double)(inputs->row_count * numbers)};
    count_effort(backend, OPERATION_DELTA_RULE, effort);
}

static const Operations COUNTERS = {
    .project = count_projection,
    .run_mlp = count_mlp,
    .attend = count_attention,
    .run_delta_rule = count_delta_rule,
    .run_experts = count_experts,
};

static void count_step(Model *model, Step *step, Work *work) {
    Tally tallies[SIDE_COUNT];
    for (Side side = 0; side < SIDE_COUNT; side++) {
        const Backend *backend = model->sides[side].backend;
        if (backend) {
            Effort *effort = backend == model->backend ? &work->main : &work->cpu_layers;
            tallies[side] = (Tally){*backend, side,   model->sides[SIDE_HOST].backend,
                                    work,     effort, model->logits};
            step->sides[side].backend = &tallies[side].base;
            step->sides[side].operations = &COUNTERS;
        }
    }
    step->is_dry = true;
    network_run(&model->network, step);
}

void model_add_work(Model *model, size_t past, size_t count, size_t outputs, Work *work) {
    Step step = model_empty_step(model);
    for (size_t i = 0; i < count; i++) {
        Row row = {.last_visible = (uint32_t)(past + i)};
        model_add_row(model, &step, row, NULL, i + outputs >= count);
    }
    count_step(model, &step, work);
}

void model_add_decode_work(Model *model, size_t past, size_t sequences, Work *work) {
    Step step = model_empty_step(model);
    for (size_t i = 0; i < sequences; i++) {
        Row row = {.sequence = (uint32_t)i, .last_visible = (uint32_t)past};
        model_add_row(model, &step, row, NULL, true);
    }
    count_step(model, &step, work);
}

bool model_measure_roofline(Model *model, Roofline *roofline, Error *error) {
    return model->backend->measure(model->backend, roofline, error);
}
