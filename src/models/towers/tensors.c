#include "models/towers/tensors.h"

#include <stdio.h>

#include "base/checked.h"
#include "models/naming.h"
#include "models/towers/design.h"

void tower_add_shaped_matrix(Network *network, Matrix *matrix, const char *name, WeightShape *shape,
                             size_t rows, size_t columns) {
    WeightSpec spec = {name, WEIGHT_TENSOR, rows, columns, .shape = shape};
    network_add_weight(network, (DeclaredWeight){spec, .matrix = matrix});
}

void tower_add_scalar(Network *network, float **scalar, const char *name) {
    WeightShape *no_axes = network_alloc(network, sizeof *no_axes);
    WeightSpec spec = {name, WEIGHT_TENSOR, .rows = 1, .columns = 1, .shape = no_axes};
    network_add_weight(network, (DeclaredWeight){spec, .vector = scalar});
}

size_t tower_text_width(const Network *network) {
    Config outer = network->outer_config;
    Config text = config_has(outer, "text_config") ? config_object(outer, "text_config") : outer;
    return config_size(text, "hidden_size", CONFIG_REQUIRED);
}

void tower_check_activation(Config config, const char *key, const char *own) {
    const char *activation = config_text(config, key, own);
    if (strcmp(activation, own) != 0) {
        config_fail(config, ERROR_UNSUPPORTED, key,
                    "\"%.100s\" is not supported; this tower uses %s", activation, own);
    }
}

const char *tower_layer_name(Network *network, const char *prefix, size_t index) {
    char number[24];
    snprintf(number, sizeof number, "%zu", index);
    return network_name(network, prefix, number);
}

// The outermost modules of towers.
typedef struct {
    MediaKind kind;
    const char *stored;
    const char *declared;
} Root;

static const Root ROOTS[] = {
    {MEDIA_IMAGE, "vision_tower.", "vision_tower."}, {MEDIA_IMAGE, "visual.", "vision_tower."},
    {MEDIA_IMAGE, "embed_vision.", "embed_vision."}, {MEDIA_AUDIO, "audio_tower.", "audio_tower."},
    {MEDIA_AUDIO, "embed_audio.", "embed_audio."},
};

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

// Hugging Face nests towers in "model", and some tools in "language_model" too.
static const char *skip_nesting(const char *tensor) {
    while (starts_with(tensor, "model.") || starts_with(tensor, "language_model.")) {
        tensor = strchr(tensor, '.') + 1;
    }
    return tensor;
}

// NULL if the tensor is no part of such a tower.
static const Root *root_of(const char *tensor, MediaKind kind) {
    for (const Root *root = ROOTS; root < ROOTS + COUNT_OF(ROOTS); root++) {
        if (root->kind == kind && starts_with(skip_nesting(tensor), root->stored)) {
            return root;
        }
    }
    return NULL;
}

bool tower_is_stored(const Checkpoint *checkpoint, MediaKind kind) {
    size_t count;
    const Tensor *tensors = checkpoint_tensors(checkpoint, &count);
    for (size_t i = 0; i < count; i++) {
        if (root_of(tensors[i].name, kind)) {
            return true;
        }
    }
    return false;
}

typedef struct {
    const Checkpoint *checkpoint;
    MediaKind kind;
    const Tensor *tensors;
    size_t count;
    bool *used; // [count]
    // For each of ROOTS, a tensor within it, or NULL.
    const char *examples[COUNT_OF(ROOTS)];
    Error *error;
} Binder;

static void find_examples(Binder *binder) {
    for (size_t i = 0; i < binder->count; i++) {
        const Root *root = root_of(binder->tensors[i].name, binder->kind);
        if (root) {
            binder->examples[root - ROOTS] = binder->tensors[i].name;
        }
    }
}

// From a declared name to the checkpoint's.
static Name translate(const Binder *binder, const char *declared) {
    Name name;
    snprintf(name.text, sizeof name.text, "%s", declared);
    for (size_t i = 0; i < COUNT_OF(ROOTS); i++) {
        const char *example = binder->examples[i];
        if (example && starts_with(declared, ROOTS[i].declared)) {
            snprintf(name.text, sizeof name.text, "%.*s%s%s",
                     (int)(skip_nesting(example) - example), example, ROOTS[i].stored,
                     declared + strlen(ROOTS[i].declared));
        }
    }
    return name;
}

// NULL if there is none.
static const Tensor *claim(Binder *binder, Name name) {
    const Tensor *tensor = checkpoint_find(binder->checkpoint, name.text);
    if (tensor) {
        binder->used[tensor - binder->tensors] = true;
    }
    return tensor;
}

static Name name_of_values(Name module, WeightRole role) {
    if (role == WEIGHT_PARAMETER || role == WEIGHT_TENSOR) {
        return module;
    }
    return name_join(module.text, role == WEIGHT_BIAS ? "bias" : "weight");
}

// The tensor's shape tells where its channels are. If both ways fit, or neither, its name does.
static bool check_shaped(const Tensor *tensor, WeightShape *shape, Error *error) {
    size_t moved[COUNT_OF(shape->sizes)];
    memcpy(moved, shape->sizes, sizeof moved);
    if (shape->has_channels) {
        moved[1] = shape->sizes[shape->rank - 1];
        memcpy(moved + 2, shape->sizes + 1, (shape->rank - 2) * sizeof *moved);
        bool fits_first = stored_floats_check(tensor, moved, shape->rank, &(Error){0});
        bool fits_last = stored_floats_check(tensor, shape->sizes, shape->rank, &(Error){0});
        shape->channels_first =
            fits_first == fits_last ? starts_with(tensor->name, "model.") : fits_first;
    }
    return stored_floats_check(tensor, shape->channels_first ? moved : shape->sizes, shape->rank,
                               error);
}

static bool bind_weight(Binder *binder, const DeclaredWeight *weight, StoredMatrix *stored) {
    WeightSpec spec = weight->spec;
    Name module = translate(binder, spec.module);
    Name values = name_of_values(module, spec.role);
    stored->values = claim(binder, values);
    if (!stored->values) {
        return error_set(binder->error, ERROR_INVALID,
                         "%s: tensor %s is missing, and config.json calls for it",
                         checkpoint_folder(binder->checkpoint), values.text);
    }
    if (spec.role == WEIGHT_TENSOR) {
        if (weight->matrix) {
            weight->matrix->format = (WeightFormat){.scalar = (ScalarType)stored->values->type};
        }
        return check_shaped(stored->values, spec.shape, binder->error);
    }
    if (!weight->matrix) {
        return stored_floats_check(stored->values, &spec.columns, 1, binder->error);
    }
    stored->scales = claim(binder, name_join(module.text, "scales"));
    stored->biases = stored->scales ? claim(binder, name_join(module.text, "biases")) : NULL;
    return stored_matrix_check(stored, (size_t[]){spec.rows, spec.columns}, 2,
                               checkpoint_config(binder->checkpoint), module.text,
                               &weight->matrix->format, binder->error);
}

// What transformers and mlx-vlm skip too: derived values, and clamps that the config turns off.
static bool is_spare(const char *tensor) {
    static const char *const endings[] = {".inv_freq",  ".position_ids", ".input_min",
                                          ".input_max", ".output_min",   ".output_max"};
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        if (slice_ends_with(slice_of(tensor), endings[i])) {
            return true;
        }
    }
    return false;
}

static bool check_all_used(const Binder *binder) {
    for (size_t i = 0; i < binder->count; i++) {
        const Tensor *tensor = &binder->tensors[i];
        if (!binder->used[i] && root_of(tensor->name, binder->kind) && !is_spare(tensor->name)) {
            return error_set(binder->error, ERROR_UNSUPPORTED,
                             "%s: tensor %s is no part of the %s tower that config.json describes",
                             tensor->path, tensor->name, tower_kind_name(binder->kind));
        }
    }
    return true;
}

bool tower_bind(Tower *tower, const Checkpoint *checkpoint, Error *error) {
    Binder binder = {.checkpoint = checkpoint, .kind = tower->kind, .error = error};
    binder.tensors = checkpoint_tensors(checkpoint, &binder.count);
    size_t count = tower->network.weight_count;
    binder.used = arena_alloc(&tower->arena, binder.count * sizeof *binder.used, error);
    Binding *bindings = arena_alloc(&tower->arena, count * sizeof *bindings, error);
    StoredMatrix *stored = arena_alloc(&tower->arena, count * sizeof *stored, error);
    if (!binder.used || !bindings || !stored) {
        return false;
    }
    find_examples(&binder);
    const DeclaredWeight *weight = tower->network.weights;
    for (size_t i = 0; i < count; i++, weight = weight->next) {
        bindings[i] = (Binding){.weight = weight, .stored = &stored[i]};
        if (!bind_weight(&binder, weight, &stored[i])) {
            return false;
        }
    }
    tower->bindings = bindings;
    return check_all_used(&binder);
}
