// Counts by running the forward pass through a table of operations that only keep a tally.
#include "models/work.h"

#include <math.h>

#include "base/checked.h"
#include "models/loaded.h"

typedef struct {
    Backend base;
    Work *work;
} Tally;

// `copies` is how many matrices of this shape are read.
static void count_products(Backend *backend, const Matrix *matrix, size_t rows, double copies) {
    Work *work = ((Tally *)backend)->work;
    double operations = 2.0 * (double)(rows * matrix->rows * matrix->columns);
    work->bytes += copies * (double)backend->matrix_size(matrix);
    *(format_multiplies_floats(matrix->format) ? &work->float_ops : &work->integer_ops) +=
        operations;
}

static void count_product(Backend *backend, const Matrix *matrix, size_t rows) {
    count_products(backend, matrix, rows, 1);
}

static void count_projection(Backend *backend, const Projection *projection) {
    for (size_t i = 0; i < projection->count; i++) {
        count_product(backend, projection->matrices[i], projection->input.rows);
    }
}

static void count_mlp(Backend *backend, const GatedMlp *mlp, const Input *input, Destination out) {
    (void)out;
    count_product(backend, &mlp->gate, input->rows);
    count_product(backend, &mlp->up, input->rows);
    count_product(backend, &mlp->down, input->rows);
}

static void count_attention(Backend *backend, const KvAccess *cache, const Queries *queries,
                            float *out) {
    (void)out;
    Work *work = ((Tally *)backend)->work;
    for (size_t row = 0; row < cache->row_count; row++) {
        size_t seen = (size_t)cache->rows[row].last_visible + 1;
        double keys = (double)(cache->window ? size_min(seen, cache->window) : seen);
        work->float_ops += 4 * keys * (double)(queries->heads * cache->format.head_size);
        if (row + 1 == cache->row_count ||
            cache->rows[row + 1].sequence != cache->rows[row].sequence) {
            work->bytes += keys * (double)backend->kv_page_size(cache->format) / KV_PAGE_TOKENS;
        }
    }
}

// As if each row chose its experts at random.
static void count_experts(Backend *backend, const Experts *experts, ExpertSource *source,
                          const Input *input, Destination out) {
    (void)source;
    (void)out;
    double count = (double)experts->bank.count;
    double unused = pow(1 - (double)experts->chosen / count, (double)input->rows);
    for (size_t which = 0; which < EXPERT_MATRICES; which++) {
        count_products(backend, &experts->bank.matrices[which], input->rows * experts->chosen,
                       count * (1 - unused));
    }
    ((Tally *)backend)->work->expert_bytes +=
        count * (1 - unused) * (double)experts->bank.block_size;
}

// Each number of the state is decayed, updated, and read twice.
static void count_delta_rule(Backend *backend, const DeltaRule *rule, const DeltaInputs *inputs,
                             float *out) {
    (void)out;
    Work *work = ((Tally *)backend)->work;
    DeltaShape shape = rule->shape;
    work->float_ops +=
        7.0 * (double)(inputs->row_count * shape.value_heads * shape.key_size * shape.value_size);
    size_t sequences = (size_t)inputs->rows[inputs->row_count - 1].sequence + 1;
    work->bytes += (double)(sequences * backend->delta_state_size(shape));
}

static const Operations COUNTERS = {
    .project = count_projection,
    .run_mlp = count_mlp,
    .attend = count_attention,
    .run_delta_rule = count_delta_rule,
    .run_experts = count_experts,
};

void model_add_work(Model *model, size_t past, size_t count, size_t outputs, Work *work) {
    Tally tally = {*model->backend, work};
    Step step = model_empty_step(model, &COUNTERS);
    step.backend = &tally.base;
    for (size_t i = 0; i < count; i++) {
        model_add_row(model, &step, (Row){.last_visible = (uint32_t)(past + i)},
                      i + outputs >= count);
    }
    model->network.forward(&model->network, &step);
}

void model_add_decode_work(Model *model, size_t past, size_t sequences, Work *work) {
    Tally tally = {*model->backend, work};
    Step step = model_empty_step(model, &COUNTERS);
    step.backend = &tally.base;
    for (size_t i = 0; i < sequences; i++) {
        model_add_row(model, &step, (Row){.sequence = (uint32_t)i, .last_visible = (uint32_t)past},
                      true);
    }
    model->network.forward(&model->network, &step);
}

bool model_measure_roofline(Model *model, Roofline *roofline, Error *error) {
    return model->backend->measure(model->backend, roofline, error);
}
