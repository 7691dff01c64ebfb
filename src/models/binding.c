#include "models/binding.h"

#include <stdio.h>

#include "models/quantization.h"

#define WORD_BITS 32

typedef struct {
    const Checkpoint *checkpoint;
    const Tensor *tensors;
    size_t count;
    bool *used; // [count]
    Error *error;
} Binder;

typedef struct {
    char text[256];
} Name;

static Name tensor_name(const char *module, const char *suffix) {
    Name name;
    snprintf(name.text, sizeof name.text, "%s.%s", module, suffix);
    return name;
}

static const Tensor *take(Binder *binder, const char *module, const char *suffix) {
    Name name = tensor_name(module, suffix);
    const Tensor *tensor = checkpoint_find(binder->checkpoint, name.text);
    if (!tensor) {
        error_format(binder->error, ERROR_INVALID,
                     "%s: tensor %s is missing, and config.json calls for it",
                     checkpoint_folder(binder->checkpoint), name.text);
        return NULL;
    }
    binder->used[tensor - binder->tensors] = true;
    return tensor;
}

static Name shape_text(const size_t *shape, size_t rank) {
    Name name = {""};
    for (size_t i = 0; i < rank; i++) {
        size_t length = strlen(name.text);
        snprintf(name.text + length, sizeof name.text - length, "%s%zu", i ? ", " : "", shape[i]);
    }
    return name;
}

static bool check_shape(const Tensor *tensor, const size_t *shape, size_t rank, Error *error) {
    if (tensor->rank == rank && memcmp(tensor->shape, shape, rank * sizeof *shape) == 0) {
        return true;
    }
    Name found = shape_text(tensor->shape, tensor->rank);
    Name wanted = shape_text(shape, rank);
    return error_set(error, ERROR_INVALID,
                     "%s: tensor %s has shape [%s], but config.json calls for [%s]", tensor->path,
                     tensor->name, found.text, wanted.text);
}

static bool check_floats(const Tensor *tensor, const size_t *shape, size_t rank, Error *error) {
    if (!tensor_is_float(tensor)) {
        return error_set(error, ERROR_UNSUPPORTED,
                         "%s: tensor %s is %s; Apus reads F32, F16 and BF16 here", tensor->path,
                         tensor->name, tensor->type_name);
    }
    return check_shape(tensor, shape, rank, error);
}

// The width of a code and of a group follow from the shapes and the known number of columns.
static bool derive_format(const Binding *binding, WeightFormat *format, Error *error) {
    const Tensor *codes = binding->values;
    const Tensor *scales = binding->scales;
    size_t columns = binding->weight->spec.columns;
    if (codes->type != TENSOR_U32) {
        return error_set(error, ERROR_INVALID,
                         "%s: tensor %s has scales, so it must be U32, not %s", codes->path,
                         codes->name, codes->type_name);
    }
    size_t words = codes->rank == 2 && codes->shape[1] <= columns ? codes->shape[1] : 0;
    size_t groups = scales->rank == 2 ? scales->shape[1] : 0;
    *format = (WeightFormat){.encoding = ENCODING_AFFINE,
                             .scalar = (ScalarType)scales->type,
                             .bits = words * WORD_BITS / columns,
                             .group = groups ? columns / groups : 0};
    if (!affine_bits_supported(format->bits) || words * WORD_BITS != format->bits * columns) {
        Name found = shape_text(codes->shape, codes->rank);
        return error_set(error, ERROR_UNSUPPORTED,
                         "%s: tensor %s has shape [%s], which is not %zu columns of 4 or 8 bits",
                         codes->path, codes->name, found.text, columns);
    }
    if (!affine_group_supported(format->group) || groups * format->group != columns) {
        Name found = shape_text(scales->shape, scales->rank);
        return error_set(
            error, ERROR_UNSUPPORTED,
            "%s: tensor %s has shape [%s], which is not %zu columns in groups of 32, 64 or 128",
            scales->path, scales->name, found.text, columns);
    }
    return true;
}

static bool bind_affine(Binder *binder, Binding *binding) {
    Error *error = binder->error;
    WeightSpec spec = binding->weight->spec;
    WeightFormat *format = &binding->weight->matrix->format;
    binding->scales = take(binder, spec.module, "scales");
    binding->biases = binding->scales ? take(binder, spec.module, "biases") : NULL;
    if (!binding->biases || !derive_format(binding, format, error)) {
        return false;
    }
    const size_t code_shape[] = {spec.rows, spec.columns * format->bits / WORD_BITS};
    const size_t scale_shape[] = {spec.rows, spec.columns / format->group};
    if (!check_shape(binding->values, code_shape, 2, error) ||
        !check_floats(binding->scales, scale_shape, 2, error) ||
        !check_floats(binding->biases, scale_shape, 2, error)) {
        return false;
    }
    if (binding->biases->type != binding->scales->type) {
        return error_set(error, ERROR_UNSUPPORTED, "%s: tensor %s is %s, but its scales are %s",
                         binding->biases->path, binding->biases->name, binding->biases->type_name,
                         binding->scales->type_name);
    }
    if (!quantization_allows(checkpoint_config(binder->checkpoint), spec.module, *format)) {
        return error_set(
            error, ERROR_INVALID,
            "%s: tensor %s has %zu bits in groups of %zu, but quantization in config.json says otherwise",
            binding->values->path, binding->values->name, format->bits, format->group);
    }
    return true;
}

static bool bind_weight(Binder *binder, const DeclaredWeight *weight, Binding *binding) {
    WeightSpec spec = weight->spec;
    binding->weight = weight;
    binding->values = take(binder, spec.module, spec.role == WEIGHT_BIAS ? "bias" : "weight");
    if (!binding->values) {
        return false;
    }
    if (!weight->matrix) {
        return check_floats(binding->values, &spec.columns, 1, binder->error);
    }
    Name scales = tensor_name(spec.module, "scales");
    if (binding->values->type == TENSOR_U32 || checkpoint_find(binder->checkpoint, scales.text)) {
        return bind_affine(binder, binding);
    }
    weight->matrix->format = (WeightFormat){.scalar = (ScalarType)binding->values->type};
    return check_floats(binding->values, (size_t[]){spec.rows, spec.columns}, 2, binder->error);
}

// Old checkpoints store the rotary frequencies, and many store a tied head a second time.
static bool is_redundant(const Tensor *tensor) {
    Slice name = slice_of(tensor->name);
    return slice_ends_with(name, "rotary_emb.inv_freq") || slice_is(name, "lm_head.weight") ||
           slice_is(name, "lm_head.scales") || slice_is(name, "lm_head.biases");
}

// A tensor that nothing reads means that the model is not the one that we would compute.
static bool check_all_used(const Binder *binder, const char *family) {
    for (size_t i = 0; i < binder->count; i++) {
        const Tensor *tensor = &binder->tensors[i];
        if (!binder->used[i] && !is_redundant(tensor)) {
            return error_set(binder->error, ERROR_UNSUPPORTED,
                             "%s: tensor %s is no part of the %s model that config.json describes",
                             tensor->path, tensor->name, family);
        }
    }
    return true;
}

const Binding *bind_weights(Network *network, const Checkpoint *checkpoint, Error *error) {
    Binder binder = {.checkpoint = checkpoint, .error = error};
    binder.tensors = checkpoint_tensors(checkpoint, &binder.count);
    binder.used = arena_alloc(network->arena, binder.count * sizeof *binder.used, error);
    Binding *bindings =
        arena_alloc(network->arena, network->weight_count * sizeof *bindings, error);
    if (!binder.used || !bindings) {
        return NULL;
    }
    Binding *binding = bindings;
    for (const DeclaredWeight *weight = network->weights; weight; weight = weight->next) {
        if (!bind_weight(&binder, weight, binding++)) {
            return NULL;
        }
    }
    return check_all_used(&binder, network->family) ? bindings : NULL;
}
