// Counts by running the forward pass through a table of operations that only keep a tally.
#include "models/work.h"

#include "models/loaded.h"

typedef struct {
    Backend base;
    Work *work;
} Tally;

static void count_product(Backend *backend, const Matrix *matrix, size_t rows) {
    Work *work = ((Tally *)backend)->work;
    double operations = 2.0 * (double)(rows * matrix->rows * matrix->columns);
    work->bytes += (double)backend->matrix_size(matrix);
    *(matrix->format.encoding == ENCODING_FLOAT ? &work->float_ops : &work->integer_ops) +=
        operations;
}

static void count_projection(Backend *backend, const Projection *projection) {
    for (size_t i = 0; i < projection->count; i++) {
        count_product(backend, projection->matrices[i], projection->input.rows);
    }
}

static void count_mlp(Backend *backend, const GatedMlp *mlp, const Input *input, float *residual) {
    (void)residual;
    count_product(backend, &mlp->gate, input->rows);
    count_product(backend, &mlp->up, input->rows);
    count_product(backend, &mlp->down, input->rows);
}

static void count_attention(Backend *backend, const KvAccess *cache, const Queries *queries,
                            float *out) {
    (void)out;
    Work *work = ((Tally *)backend)->work;
    double keys = 0;
    for (size_t row = 0; row < cache->row_count; row++) {
        keys = cache->rows[row].last_visible + 1.0;
        work->float_ops += 4 * keys * (double)(queries->heads * cache->format.head_size);
    }
    work->bytes += keys * (double)backend->kv_page_size(cache->format) / KV_PAGE_TOKENS;
}

static const Operations COUNTERS = {
    .project = count_projection,
    .add_mlp = count_mlp,
    .attend = count_attention,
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

bool model_measure_roofline(Model *model, Roofline *roofline, Error *error) {
    return model->backend->measure(model->backend, roofline, error);
}
