#include "models/binding.h"

#include <stdio.h>

#include "models/naming.h"

typedef struct {
    const Checkpoint *checkpoint;
    Naming naming;
    const Tensor *tensors;
    size_t count;
    bool *used; // [count]
    Error *error;
} Binder;

// NULL if there is none.
static const Tensor *claim(Binder *binder, const char *name) {
    const Tensor *tensor = checkpoint_find(binder->checkpoint, name);
    if (tensor) {
        binder->used[tensor - binder->tensors] = true;
    }
    return tensor;
}

static const Tensor *require(Binder *binder, const char *name) {
    const Tensor *tensor = claim(binder, name);
    if (!tensor) {
        error_format(binder->error, ERROR_INVALID,
                     "%s: tensor %s is missing, and config.json calls for it",
                     checkpoint_folder(binder->checkpoint), name);
    }
    return tensor;
}

static bool has_tensor(const Binder *binder, const char *module, const char *suffix) {
    Name name = name_join(module, suffix);
    return checkpoint_find(binder->checkpoint, name.text) != NULL;
}

static bool bind_module(Binder *binder, const char *module, const size_t *shape, size_t rank,
                        StoredMatrix *stored, WeightFormat *format) {
    Name values = name_join(module, "weight");
    Name scales = name_join(module, "scales");
    Name biases = name_join(module, "biases");
    *stored = (StoredMatrix){.values = require(binder, values.text),
                             .scales = claim(binder, scales.text)};
    if (stored->scales) {
        stored->biases = claim(binder, biases.text);
    }
    return stored->values &&
           stored_matrix_check(stored, shape, rank, checkpoint_config(binder->checkpoint), module,
                               format, binder->error);
}

static void repeat_for_experts(StoredMatrix *stored, size_t count, size_t rows_each) {
    for (size_t expert = 1; expert < count; expert++) {
        stored[expert] = stored[0];
        stored[expert].first_row += expert * rows_each;
    }
}

// In "gate_up_proj", each expert's gate rows are followed by its up rows.
static bool bind_fused_experts(Binder *binder, const DeclaredWeight *weight, const char *bank,
                               StoredMatrix *stored) {
    WeightSpec spec = weight->spec;
    size_t which = (size_t)(weight->matrix - weight->bank->matrices);
    Name name = name_join(bank, which == EXPERT_DOWN ? "down_proj" : "gate_up_proj");
    const size_t shape[] = {spec.stack, which == EXPERT_DOWN ? spec.rows : 2 * spec.rows,
                            spec.columns};
    *stored = (StoredMatrix){.values = require(binder, name.text),
                             .first_row = which == EXPERT_UP ? spec.rows : 0};
    repeat_for_experts(stored, spec.stack, shape[1]);
    return stored->values &&
           stored_matrix_check(stored, shape, 3, checkpoint_config(binder->checkpoint), name.text,
                               &weight->matrix->format, binder->error);
}

static bool same_format(WeightFormat a, WeightFormat b) {
    return a.encoding == b.encoding && a.scalar == b.scalar && a.bits == b.bits &&
           a.group == b.group;
}

static bool bind_listed_experts(Binder *binder, const DeclaredWeight *weight, const char *bank,
                                StoredMatrix *stored) {
    WeightSpec spec = weight->spec;
    for (size_t expert = 0; expert < spec.stack; expert++) {
        Name module;
        WeightFormat format;
        snprintf(module.text, sizeof module.text, "%s.%zu%s", bank, expert,
                 strrchr(spec.module, '.'));
        if (!bind_module(binder, module.text, (size_t[]){spec.rows, spec.columns}, 2,
                         &stored[expert], &format)) {
            return false;
        }
        if (expert > 0 && !same_format(format, weight->matrix->format)) {
            const Tensor *tensor = stored[expert].values;
            return error_set(binder->error, ERROR_UNSUPPORTED,
                             "%s: tensor %s has another format than the layer's first expert",
                             tensor->path, tensor->name);
        }
        weight->matrix->format = format;
    }
    return true;
}

static bool bind_experts(Binder *binder, const DeclaredWeight *weight, const char *module,
                         StoredMatrix *stored) {
    WeightSpec spec = weight->spec;
    Name bank = naming_translate(&binder->naming, weight->hf_module);
    if (has_tensor(binder, bank.text, "gate_up_proj") ||
        has_tensor(binder, bank.text, "down_proj")) {
        return bind_fused_experts(binder, weight, bank.text, stored);
    }
    if (has_tensor(binder, bank.text, "0.gate_proj.weight") ||
        has_tensor(binder, bank.text, "0.down_proj.weight")) {
        return bind_listed_experts(binder, weight, bank.text, stored);
    }
    const size_t shape[] = {spec.stack, spec.rows, spec.columns};
    bool ok = bind_module(binder, module, shape, 3, stored, &weight->matrix->format);
    repeat_for_experts(stored, spec.stack, spec.rows);
    return ok;
}

static bool bind_vector(Binder *binder, WeightSpec spec, const char *module, StoredMatrix *stored) {
    Name name = name_join(module, spec.role == WEIGHT_BIAS ? "bias" : "weight");
    stored->values = require(binder, spec.role == WEIGHT_PARAMETER ? module : name.text);
    if (!stored->values) {
        return false;
    }
    if (spec.role != WEIGHT_CONVOLUTION) {
        return stored_floats_check(stored->values, &spec.columns, 1, binder->error);
    }
    bool taps_last = binder->naming.centred_norms;
    const size_t shape[] = {spec.rows, taps_last ? 1 : spec.columns, taps_last ? spec.columns : 1};
    return stored_floats_check(stored->values, shape, 3, binder->error);
}

static bool bind_weight(Binder *binder, const DeclaredWeight *weight, Binding *binding) {
    WeightSpec spec = weight->spec;
    StoredMatrix *stored =
        arena_alloc(binder->naming.network->arena, spec.stack * sizeof *stored, binder->error);
    if (!stored) {
        return false;
    }
    *binding = (Binding){weight, stored, weight->centred && binder->naming.centred_norms};
    Name module = naming_translate(&binder->naming, spec.module);
    if (weight->bank) {
        return bind_experts(binder, weight, module.text, stored);
    }
    if (spec.role == WEIGHT_TOKENS) {
        stored->values = require(binder, module.text);
        return stored->values && stored_tokens_check(stored->values, spec.columns, binder->error);
    }
    if (weight->matrix) {
        return bind_module(binder, module.text, (size_t[]){spec.rows, spec.columns}, 2, stored,
                           &weight->matrix->format);
    }
    return bind_vector(binder, spec, module.text, stored);
}

// A tensor that nothing reads means that the model is not the one that we would compute.
static bool check_all_used(const Binder *binder, const char *family) {
    for (size_t i = 0; i < binder->count; i++) {
        const Tensor *tensor = &binder->tensors[i];
        if (!binder->used[i] && !naming_is_spare(&binder->naming, tensor->name)) {
            return error_set(binder->error, ERROR_UNSUPPORTED,
                             "%s: tensor %s is no part of the %s model that config.json describes",
                             tensor->path, tensor->name, family);
        }
    }
    return true;
}

const Binding *bind_weights(Network *network, const Checkpoint *checkpoint, Error *error) {
    Binder binder = {
        .checkpoint = checkpoint, .naming = naming_detect(network, checkpoint), .error = error};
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

StoredBank *bind_expert_banks(const Network *network, const Binding *bindings, Error *error) {
    StoredBank *banks = arena_alloc(network->arena, network->bank_count * sizeof *banks, error);
    for (size_t i = 0; banks && i < network->bank_count; i++) {
        banks[i].bank = network->banks[i];
    }
    for (size_t i = 0; banks && bindings && i < network->weight_count; i++) {
        const DeclaredWeight *weight = bindings[i].weight;
        if (weight->bank) {
            banks[weight->bank->index].stored[weight->matrix - weight->bank->matrices] =
                bindings[i].stored;
        }
    }
    return banks;
}
