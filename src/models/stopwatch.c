#include "models/stopwatch.h"

#include "base/system.h"
#include "models/loaded.h"

static const Stopwatch *watch_of(const Backend *backend) {
    return (const Stopwatch *)backend->operations;
}

static void add_time(Backend *backend, OperationKind kind, double start) {
    Error error; // A failure lasts, so the end of the step reports it.
    backend->finish(backend, &error);
    watch_of(backend)->seconds[kind] += system_seconds() - start;
}

#define RUN_TIMED(kind, operation, backend, ...)                  \
    do {                                                          \
        double start = system_seconds();                          \
        watch_of(backend)->real->operation(backend, __VA_ARGS__); \
        add_time(backend, kind, start);                           \
    } while (0)

static void embed(Backend *backend, const Matrix *table, const Row *rows, size_t count,
                  float factor, float *out) {
    RUN_TIMED(OPERATION_ROWS, embed, backend, table, rows, count, factor, out);
}

static void prepare_rotary(Backend *backend, const Rotary *rotary, const Row *rows, size_t count) {
    RUN_TIMED(OPERATION_KV_WRITES, prepare_rotary, backend, rotary, rows, count);
}

static void project(Backend *backend, const Projection *projection) {
    RUN_TIMED(projection_kind(projection, watch_of(backend)->logits), project, backend, projection);
}

static void run_mlp(Backend *backend, const GatedMlp *mlp, const Input *input, Destination out) {
    RUN_TIMED(OPERATION_MLP, run_mlp, backend, mlp, input, out);
}

static void sum_rows(Backend *backend, const RowSum *sum) {
    RUN_TIMED(OPERATION_ROWS, sum_rows, backend, sum);
}

static void store_kv(Backend *backend, const KvAccess *cache, Heads keys, Heads values) {
    RUN_TIMED(OPERATION_KV_WRITES, store_kv, backend, cache, keys, values);
}

static void attend(Backend *backend, const KvAccess *cache, const Queries *queries, float *out) {
    RUN_TIMED(OPERATION_ATTENTION, attend, backend, cache, queries, out);
}

static void run_delta_rule(Backend *backend, const DeltaRule *rule, const DeltaInputs *inputs,
                           float *out) {
    RUN_TIMED(OPERATION_DELTA_RULE, run_delta_rule, backend, rule, inputs, out);
}

static void route(Backend *backend, const Experts *experts, ExpertSource *source,
                  const float *scores, size_t rows) {
    RUN_TIMED(OPERATION_ROUTING, route, backend, experts, source, scores, rows);
}

static void run_experts(Backend *backend, const Experts *experts, ExpertSource *source,
                        const Input *input, Destination out) {
    RUN_TIMED(OPERATION_EXPERTS, run_experts, backend, experts, source, input, out);
}

void stopwatch_start(Stopwatch *watch, Model *model, double seconds[OPERATION_KINDS]) {
    const Operations *real = model->backend->operations;
    *watch = (Stopwatch){*real, real, model->logits, seconds};
    watch->table.embed = embed;
    watch->table.prepare_rotary = prepare_rotary;
    watch->table.project = project;
    watch->table.run_mlp = run_mlp;
    watch->table.sum_rows = sum_rows;
    watch->table.store_kv = store_kv;
    watch->table.attend = attend;
    watch->table.run_delta_rule = run_delta_rule;
    watch->table.route = route;
    watch->table.run_experts = run_experts;
    model->backend->operations = &watch->table;
}

void stopwatch_stop(const Stopwatch *watch, Model *model) {
    model->backend->operations = watch->real;
}
