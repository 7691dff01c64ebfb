#include "convert/shards.h"

#include <stdio.h>

#include "base/json_writer.h"
#include "base/system.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/safetensors_writer.h"

#define DEFAULT_SHARD_SIZE (5 * GIB)
#define PROGRESS_INTERVAL 0.25
#define MOST_PARTS 3 // Codes, scales and biases.

// How one weight is stored. Its tensors stay together in one shard.
typedef struct {
    ScalarType type;
    size_t first_tensor;
    size_t end_tensor;
    size_t size;
    size_t shard;
} Placement;

typedef struct {
    Output *output;
    const WeightSource *source;
    Arena arena;
    Placement *placements; // One a weight.
    TensorDeclaration *tensors;
    size_t tensor_count;
    size_t shard_count;
    size_t total_size;
    size_t written_size;
    double reported_at;
    float (*room)[PIECE_ELEMENTS]; // [MOST_PARTS]
} Job;

typedef struct {
    char text[64];
} ShardName;

static ShardName shard_name(const Job *job, size_t shard) {
    ShardName name = {CHECKPOINT_WEIGHTS};
    if (job->shard_count > 1) {
        snprintf(name.text, sizeof name.text, CHECKPOINT_SHARD_FORMAT, shard + 1, job->shard_count);
    }
    return name;
}

static TensorDeclaration shape_of_tensor(const WeightShape *shape) {
    TensorDeclaration tensor = {.rank = shape->rank};
    for (size_t axis = 0; axis < shape->rank; axis++) {
        tensor.shape[axis] = shape->sizes[axis];
    }
    return tensor;
}

// `columns` differs from the weight's own for codes and scales.
static TensorDeclaration shape_of(const WeightSpec *spec, size_t columns) {
    switch (spec->role) {
    case WEIGHT_MATRIX:
    case WEIGHT_EMBEDDING:
        return (TensorDeclaration){.rank = 2, .shape = {spec->rows, columns}};
    case WEIGHT_EXPERTS:
        return (TensorDeclaration){.rank = 3, .shape = {spec->stack, spec->rows, columns}};
    case WEIGHT_CONVOLUTION:
        return (TensorDeclaration){.rank = 3, .shape = {spec->rows, columns, 1}};
    case WEIGHT_TENSOR:
        return shape_of_tensor(spec->shape);
    default:
        return (TensorDeclaration){.rank = 1, .shape = {columns}};
    }
}

static const char *suffix_of(const WeightSpec *spec) {
    if (spec->role == WEIGHT_PARAMETER || spec->role == WEIGHT_TENSOR ||
        spec->role == WEIGHT_TOKENS) {
        return "";
    }
    return spec->role == WEIGHT_BIAS ? ".bias" : ".weight";
}

static bool declare(Job *job, size_t index, const char *suffix, TensorType type, size_t columns,
                    Error *error) {
    const WeightSpec *spec = &job->source->inventory.specs[index];
    TensorDeclaration *tensor = &job->tensors[job->tensor_count++];
    *tensor = shape_of(spec, columns);
    tensor->type = type;
    tensor->name = arena_printf(&job->arena, error, "%s%s", spec->module, suffix);
    Placement *placement = &job->placements[index];
    placement->end_tensor = job->tensor_count;
    placement->size = size_add(placement->size, tensor_declaration_size(tensor));
    return tensor->name != NULL;
}

static bool declare_weight(Job *job, size_t index, Error *error) {
    const WeightSpec *spec = &job->source->inventory.specs[index];
    WeightFormat format = job->source->formats[index];
    Placement *placement = &job->placements[index];
    bool are_tokens = spec->role == WEIGHT_TOKENS;
    placement->type = are_tokens ? SCALAR_F32 : job->source->type_of(job->source->context, index);
    placement->first_tensor = job->tensor_count;
    TensorType type = are_tokens ? TENSOR_I32 : (TensorType)placement->type;
    if (format.bits == 0) {
        return declare(job, index, suffix_of(spec), type, spec->columns, error);
    }
    size_t groups = spec->columns / format.group;
    bool is_affine = format.encoding == ENCODING_AFFINE;
    return declare(job, index, ".weight", TENSOR_U32, spec->columns * format.bits / 32, error) &&
           declare(job, index, ".scales", is_affine ? type : TENSOR_U8, groups, error) &&
           (!is_affine || declare(job, index, ".biases", type, groups, error));
}

static bool plan(Job *job, Error *error) {
    size_t count = job->source->inventory.count;
    job->placements = arena_alloc(&job->arena, size_mul(count, sizeof *job->placements), error);
    job->tensors =
        arena_alloc(&job->arena, size_mul(count, MOST_PARTS * sizeof *job->tensors), error);
    job->room = arena_alloc(&job->arena, MOST_PARTS * sizeof *job->room, error);
    if (!job->placements || !job->tensors || !job->room) {
        return false;
    }
    size_t limit = job->output->options->shard_size;
    limit = limit ? limit : DEFAULT_SHARD_SIZE;
    size_t filled = 0;
    for (size_t i = 0; i < count; i++) {
        if (!declare_weight(job, i, error)) {
            return false;
        }
        Placement *placement = &job->placements[i];
        if (i == 0 || size_add(filled, placement->size) > limit) {
            job->shard_count++;
            filled = 0;
        }
        placement->shard = job->shard_count - 1;
        filled = size_add(filled, placement->size);
        job->total_size = size_add(job->total_size, placement->size);
    }
    return true;
}

static bool check_space(const Job *job, Error *error) {
    const char *folder = job->output->options->folder;
    uint64_t free_size;
    if (!folder_free_space(folder, &free_size, error)) {
        return false;
    }
    if (job->total_size > free_size) {
        return error_set(error, ERROR_IO, "%s: the weights need %zu MiB and the disk has %zu free",
                         folder, size_div_up(job->total_size, MIB), (size_t)free_size / MIB);
    }
    return true;
}

// The moment between two pieces.
static bool keep_going(Job *job, Error *error) {
    const OutputOptions *options = job->output->options;
    if (options->cancel && atomic_load(options->cancel)) {
        return error_set(error, ERROR_CANCELLED, "interrupted, so %s was not written",
                         options->folder);
    }
    double now = system_seconds();
    if (now - job->reported_at >= PROGRESS_INTERVAL) {
        job->reported_at = now;
        log_printf(&options->log, LOG_PROGRESS, "writing %s: %zu of %zu MiB", options->folder,
                   job->written_size / MIB, size_div_up(job->total_size, MIB));
    }
    return true;
}

static bool append_piece(Job *job, SafetensorsWriter *file, size_t tensor, const Piece *piece,
                         Error *error) {
    size_t scalar = scalar_size(piece->type);
    WeightFormat format = piece->format;
    size_t groups = format.bits ? piece->count / format.group : 0;
    bool is_affine = format.encoding == ENCODING_AFFINE;
    const void *parts[MOST_PARTS] = {piece->values, piece->scales, piece->biases};
    const size_t sizes[MOST_PARTS] = {
        format.bits ? piece->count / 8 * format.bits : piece->count * scalar,
        is_affine ? groups * scalar : groups,
        is_affine ? groups * scalar : 0,
    };
    for (size_t i = 0; i < MOST_PARTS && sizes[i] > 0; i++) {
        if (!safetensors_writer_append(file, tensor + i, parts[i], sizes[i], error)) {
            return false;
        }
        job->written_size += sizes[i];
    }
    return true;
}

static bool write_weight(Job *job, size_t index, SafetensorsWriter *file, size_t tensor,
                         Error *error) {
    const WeightSource *source = job->source;
    Piece piece = {
        .spec = &source->inventory.specs[index],
        .index = index,
        .type = job->placements[index].type,
        .format = source->formats[index],
        .values = job->room[0],
        .scales = job->room[1],
        .biases = job->room[2],
    };
    size_t elements = size_mul(piece.spec->rows, piece.spec->columns);
    for (; piece.expert < piece.spec->stack; piece.expert++) {
        for (piece.first = 0; piece.first < elements; piece.first += piece.count) {
            piece.count = size_min(elements - piece.first, PIECE_ELEMENTS);
            if (!keep_going(job, error) || !source->fill(source->context, &piece, error) ||
                !append_piece(job, file, tensor, &piece, error)) {
                return false;
            }
        }
    }
    return true;
}

// Writes the weights from `first` up to `end`.
static bool write_shard(Job *job, size_t first, size_t end, Error *error) {
    const Placement *placements = job->placements;
    size_t first_tensor = placements[first].first_tensor;
    SafetensorsContents contents = {
        .tensors = job->tensors + first_tensor,
        .tensor_count = placements[end - 1].end_tensor - first_tensor,
        // transformers 4 refuses a file that does not name a format that it knows.
        .metadata = &(MetadataEntry){"format", job->output->options->format.bits ? "mlx" : "pt"},
        .metadata_count = 1,
    };
    ShardName name = shard_name(job, placements[first].shard);
    Path path;
    if (!output_claim(job->output, name.text, &path, error)) {
        return false;
    }
    SafetensorsWriter *file =
        safetensors_writer_create(job->arena.budget, path.text, &contents, error);
    bool ok = file != NULL;
    for (size_t i = first; ok && i < end; i++) {
        ok = write_weight(job, i, file, placements[i].first_tensor - first_tensor, error);
    }
    ok = ok && safetensors_writer_finish(file, error);
    safetensors_writer_free(file);
    return ok;
}

static bool write_shards(Job *job, Error *error) {
    size_t count = job->source->inventory.count;
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && job->placements[end].shard == job->placements[first].shard) {
            end++;
        }
        if (!write_shard(job, first, end, error)) {
            return false;
        }
    }
    return true;
}

static bool write_index(const Job *job, Error *error) {
    Buffer text = {.budget = job->arena.budget};
    JsonWriter json = {.out = &text, .indent = 2};
    json_begin_object(&json, NULL);
    json_begin_object(&json, "metadata");
    json_write_int(&json, "total_size", (int64_t)job->total_size);
    json_end_object(&json);
    json_begin_object(&json, "weight_map");
    for (size_t i = 0; i < job->source->inventory.count; i++) {
        const Placement *placement = &job->placements[i];
        ShardName name = shard_name(job, placement->shard);
        for (size_t tensor = placement->first_tensor; tensor < placement->end_tensor; tensor++) {
            json_write_text(&json, job->tensors[tensor].name, name.text);
        }
    }
    json_end_object(&json);
    json_end_object(&json);
    buffer_append_byte(&text, '\n');
    bool ok = output_write(job->output, CHECKPOINT_INDEX, &text, error);
    buffer_free(&text);
    return ok;
}

static void report_float_matrices(const Job *job) {
    const OutputOptions *options = job->output->options;
    size_t text_weights = job->source->inventory.count - job->source->tower_weights;
    size_t count = 0;
    for (size_t i = 0; options->format.bits && i < text_weights; i++) {
        const WeightSpec *spec = &job->source->inventory.specs[i];
        count += is_quantizable(spec) && !job->source->formats[i].bits &&
                 spec->columns % options->format.group != 0;
    }
    if (count > 0) {
        log_printf(&options->log, LOG_WARNING,
                   "%zu matrices stay float, as groups of %zu do not divide their width", count,
                   options->format.group);
    }
}

bool shards_write(Output *output, const WeightSource *source, Error *error) {
    Job job = {
        .output = output,
        .source = source,
        .arena.budget = output->options->budget,
        .reported_at = system_seconds(),
    };
    bool ok = plan(&job, error) && check_space(&job, error) && write_shards(&job, error) &&
              (job.shard_count == 1 || write_index(&job, error));
    if (ok) {
        report_float_matrices(&job);
        log_printf(&output->options->log, LOG_INFO, "wrote %zu tensors, %.1f MiB, to %s",
                   job.tensor_count, (double)job.total_size / MIB, output->options->folder);
    }
    arena_free(&job.arena);
    return ok;
}
