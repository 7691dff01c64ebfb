#include "models/weights.h"

#include "base/checked.h"
#include "base/system.h"
#include "models/matrix_runs.h"

// The staging holds a few of the largest runs, so that one is packed while the others are read, but
// only a part of a small model.
#define STAGED_RUNS 4
#define STAGED_SHARE 8
#define SECONDS_BETWEEN_REPORTS 1.0

// A place in the order of loading. A vector is one run.
typedef struct {
    size_t weight;
    size_t member; // Of a stack of experts.
    size_t run;
} Cursor;

typedef struct {
    const Binding *bindings;
    size_t count;
    const WeightHome *homes;
    TensorReader *reader;
    float *widened; // Room for any vector, or a run that is being narrowed.
    Cursor unread;
    size_t loaded; // Bytes, roughly.
} Loading;

static size_t vector_length(const DeclaredWeight *weight) {
    return weight->spec.rows * weight->spec.columns;
}

// The most that a vector's file holds.
static size_t stored_vector_size(const DeclaredWeight *weight) {
    bool are_tokens = weight->spec.role == WEIGHT_TOKENS;
    return vector_length(weight) * (are_tokens ? sizeof(int64_t) : sizeof(float));
}

// Runs are counted in the checkpoint's format.
static Matrix as_stored(const DeclaredWeight *weight) {
    Matrix matrix = weight->matrix ? *weight->matrix : (Matrix){0};
    if (weight->is_narrowed) {
        matrix.format = (WeightFormat){.scalar = weight->stored_scalar};
    }
    return matrix;
}

// A bank's memory is counted with its first matrix.
static size_t placed_size(const DeclaredWeight *weight, const Backend *backend, bool with_experts) {
    const ExpertBank *bank = weight->bank;
    if (bank) {
        return with_experts && weight->matrix == bank->matrices
                   ? size_mul(bank->count, bank->block_size)
                   : 0;
    }
    size_t size = weight->matrix ? backend->matrix_size(weight->matrix)
                                 : vector_length(weight) * sizeof(float);
    return size_round_up(size, SIDE_ALIGNMENT(weight->side));
}

static void lay_out_bank(ExpertBank *bank, Side side, const Backend *backend) {
    bank->block_size = 0;
    for (size_t which = 0; which < EXPERT_MATRICES; which++) {
        bank->offsets[which] = bank->block_size;
        bank->block_size +=
            size_round_up(backend->matrix_size(&bank->matrices[which]), SIDE_ALIGNMENT(side));
    }
}

size_t weights_size(const Network *network, Side side, const Backend *backend, bool with_experts) {
    size_t size = 0;
    for (const DeclaredWeight *weight = network->weights; weight; weight = weight->next) {
        if (weight->side != side) {
            continue;
        }
        if (weight->bank && weight->matrix == weight->bank->matrices) {
            lay_out_bank(weight->bank, side, backend);
        }
        size = size_add(size, placed_size(weight, backend, with_experts));
    }
    return size;
}

static size_t ring_size(const Network *network) {
    size_t largest = 0;
    size_t total = 0;
    for (const DeclaredWeight *weight = network->weights; weight; weight = weight->next) {
        Matrix matrix = as_stored(weight);
        largest = size_max(largest, weight->matrix ? matrix_run_staging(&matrix)
                                                   : parcel_staging(stored_vector_size(weight)));
        total = size_add(total, weight->matrix ? matrix_stored_size(&matrix) : 0);
    }
    return size_max(largest, size_min(size_mul(largest, STAGED_RUNS), total / STAGED_SHARE));
}

static size_t widened_size(const Network *network) {
    size_t size = 0;
    for (const DeclaredWeight *weight = network->weights; weight; weight = weight->next) {
        Matrix matrix = as_stored(weight);
        size = size_max(size, weight->is_narrowed ? matrix_run_staging(&matrix) : 0);
        size = size_max(size, weight->matrix ? 0 : vector_length(weight) * sizeof(float));
    }
    return size;
}

size_t weights_staging_size(const Network *network) {
    return size_add(tensor_reader_cost(ring_size(network)), budget_cost(widened_size(network)));
}

// Returns the bytes placed.
static size_t place_weights(const Network *network, const WeightHome *homes) {
    size_t used[SIDE_COUNT] = {0};
    for (const DeclaredWeight *weight = network->weights; weight; weight = weight->next) {
        const WeightHome *home = &homes[weight->side];
        if (weight->bank && !home->with_experts) {
            continue;
        }
        uint8_t *memory = (uint8_t *)home->memory + used[weight->side];
        if (!weight->matrix) {
            *weight->vector = (float *)memory;
        } else if (!weight->bank) {
            weight->matrix->data = memory;
        } else if (weight->matrix == weight->bank->matrices) {
            weight->bank->blocks = memory;
        }
        used[weight->side] += placed_size(weight, home->backend, home->with_experts);
    }
    return used[SIDE_HOST] + used[SIDE_GPU];
}

static bool is_streamed(const Loading *loading, const DeclaredWeight *weight) {
    return weight->bank && !loading->homes[weight->side].with_experts;
}

// The start of the first weight to load from number `weight` on.
static Cursor start_from(const Loading *loading, size_t weight) {
    while (weight < loading->count && is_streamed(loading, loading->bindings[weight].weight)) {
        weight++;
    }
    return (Cursor){.weight = weight};
}

static Cursor advance(const Loading *loading, Cursor at) {
    const DeclaredWeight *weight = loading->bindings[at.weight].weight;
    Matrix stored = as_stored(weight);
    if (weight->matrix && at.run + 1 < matrix_run_count(&stored)) {
        return (Cursor){at.weight, at.member, at.run + 1};
    }
    if (weight->bank && at.member + 1 < weight->bank->count) {
        return (Cursor){at.weight, at.member + 1, 0};
    }
    return start_from(loading, at.weight + 1);
}

static bool start_reader(const Loading *loading, Error *error) {
    for (Cursor at = start_from(loading, 0); at.weight < loading->count;
         at = advance(loading, at)) {
        const StoredMatrix *stored = &loading->bindings[at.weight].stored[at.member];
        if (!matrix_add_files(loading->reader, stored, error)) {
            return false;
        }
    }
    return tensor_reader_start(loading->reader, error);
}

static bool submit(const Loading *loading, Cursor at) {
    const Binding *binding = &loading->bindings[at.weight];
    const StoredMatrix *stored = &binding->stored[at.member];
    if (binding->weight->matrix) {
        Matrix matrix = as_stored(binding->weight);
        return matrix_run_submit(loading->reader, &matrix, stored, at.run);
    }
    Parcel whole = {{{stored->values, 0, stored->values->size}}};
    return tensor_reader_submit(loading->reader, &whole);
}

// A convolution is stored a channel at a time, and wanted a tap at a time.
static void widen_floats(const Binding *binding, const void *stored, float *out) {
    WeightSpec spec = binding->weight->spec;
    for (size_t i = 0; i < vector_length(binding->weight); i++) {
        float value = scalar_load((ScalarType)binding->stored->values->type, stored, i);
        out[i % spec.columns * spec.rows + i / spec.columns] =
            binding->adds_one ? 1 + value : value;
    }
}

static bool widen_tokens(const Tensor *tensor, const void *stored, float *out, Error *error) {
    for (size_t i = 0; i < tensor->shape[0]; i++) {
        int64_t token;
        if (!stored_token_read(tensor, stored, i, &token, error)) {
            return false;
        }
        out[i] = (float)token;
    }
    return true;
}

static bool load_vector(const Loading *loading, const Binding *binding, Error *error) {
    const void *parts[PARCEL_PARTS];
    if (!tensor_reader_wait(loading->reader, parts, error)) {
        return false;
    }
    if (binding->weight->spec.role != WEIGHT_TOKENS) {
        widen_floats(binding, parts[0], loading->widened);
    } else if (!widen_tokens(binding->stored->values, parts[0], loading->widened, error)) {
        return false;
    }
    size_t count = vector_length(binding->weight);
    tensor_reader_release(loading->reader);
    Backend *backend = loading->homes[binding->weight->side].backend;
    backend->copy(backend, *binding->weight->vector, loading->widened, count * sizeof(float));
    return true;
}

static bool load(Loading *loading, Cursor at, Error *error) {
    const Binding *binding = &loading->bindings[at.weight];
    const DeclaredWeight *weight = binding->weight;
    if (!weight->matrix) {
        return load_vector(loading, binding, error);
    }
    const ExpertBank *bank = weight->bank;
    Matrix matrix = *weight->matrix;
    if (bank) {
        matrix = expert_matrix(bank, (uint8_t *)bank->blocks + at.member * bank->block_size,
                               (size_t)(weight->matrix - bank->matrices));
    }
    Matrix stored = as_stored(weight);
    Backend *backend = loading->homes[weight->side].backend;
    loading->loaded += matrix_stored_size(&matrix) / matrix_run_count(&stored);
    return weight->is_narrowed ? matrix_run_narrow(loading->reader, backend, &stored, &matrix,
                                                   at.run, loading->widened, error)
                               : matrix_run_load(loading->reader, backend, &matrix, at.run, error);
}

static bool load_all(Loading *loading, size_t total, const Log *log, Error *error) {
    double reported = system_seconds();
    loading->unread = start_from(loading, 0);
    for (Cursor at = loading->unread; at.weight < loading->count; at = advance(loading, at)) {
        while (loading->unread.weight < loading->count && submit(loading, loading->unread)) {
            loading->unread = advance(loading, loading->unread);
        }
        if (!load(loading, at, error)) {
            return false;
        }
        if (system_seconds() - reported > SECONDS_BETWEEN_REPORTS) {
            log_printf(log, LOG_PROGRESS, "reading weights: %zu of %zu MiB", loading->loaded / MIB,
                       total / MIB);
            reported = system_seconds();
        }
    }
    return true;
}

bool weights_read(const Network *network, const Binding *bindings,
                  const WeightHome homes[SIDE_COUNT], const Log *log, Error *error) {
    size_t total = place_weights(network, homes);
    Budget *budget = network->arena->budget;
    Loading loading = {.bindings = bindings,
                       .count = network->weight_count,
                       .homes = homes,
                       .reader = tensor_reader_create(budget, ring_size(network), error),
                       .widened = budget_alloc(budget, widened_size(network), error)};
    bool ok = loading.reader && loading.widened && start_reader(&loading, error) &&
              load_all(&loading, total, log, error);
    tensor_reader_free(loading.reader);
    budget_free(loading.widened);
    return ok;
}
