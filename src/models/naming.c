#include "models/naming.h"

#include <stdio.h>

#include "base/checked.h"

Name name_join(const char *module, const char *suffix) {
    Name name;
    snprintf(name.text, sizeof name.text, "%s.%s", module, suffix);
    return name;
}

Name naming_translate(const Naming *naming, const char *module) {
    const Network *network = naming->network;
    if (naming->scope) {
        Name scoped;
        snprintf(scoped.text, sizeof scoped.text, "%s%s", naming->scope, module);
        return scoped;
    }
    if (strcmp(module, network->head_name) != 0) {
        return name_join(naming->prefix, module + strlen(network->prefix) + 1);
    }
    Name name;
    snprintf(name.text, sizeof name.text, "%s", naming->head_name);
    return name;
}

// The conversion that adds 1 to the norms also turns each convolution from [channels, 1, taps] to
// [channels, taps, 1]. That is surer than the names, which other tools change too.
static bool is_converted(const Naming *naming, const Checkpoint *checkpoint, bool otherwise) {
    for (const DeclaredWeight *weight = naming->network->weights; weight; weight = weight->next) {
        if (weight->spec.role == WEIGHT_CONVOLUTION && weight->spec.columns > 1) {
            Name module = naming_translate(naming, weight->spec.module);
            Name name = name_join(module.text, "weight");
            const Tensor *tensor = checkpoint_find(checkpoint, name.text);
            return tensor && tensor->rank == 3 && tensor->shape[2] == 1;
        }
    }
    return otherwise;
}

// NULL if there is no such head.
static const char *find_head_scope(const Checkpoint *checkpoint) {
    static const char *const scopes[] = {"",
                                         "mtp.",
                                         "language_model.mtp.",
                                         "model.mtp.",
                                         "model.language_model.mtp.",
                                         "language_model.model.mtp."};
    for (size_t i = 0; i < COUNT_OF(scopes); i++) {
        Name name = naming_translate(&(Naming){.scope = scopes[i]}, "fc.weight");
        if (checkpoint_find(checkpoint, name.text)) {
            return scopes[i];
        }
    }
    return NULL;
}

bool naming_finds_head(const Checkpoint *checkpoint) {
    return find_head_scope(checkpoint) != NULL;
}

// A head that was split off has had 1 added to its norms, and one within a model is like the model.
static bool head_is_converted(const Checkpoint *checkpoint, const char *scope) {
    size_t count;
    const Tensor *tensors = checkpoint_tensors(checkpoint, &count);
    for (const Tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        if (slice_ends_with(slice_of(tensor->name), "linear_attn.conv1d.weight")) {
            return tensor->rank == 3 && tensor->shape[1] > 1;
        }
    }
    return !*scope || json_is_text(json_get(checkpoint_metadata(checkpoint), "format"), "mlx");
}

static Naming detect_head(const Network *network, const Checkpoint *checkpoint) {
    const char *scope = find_head_scope(checkpoint);
    Naming naming = {network, network->prefix, network->head_name, .scope = scope ? scope : ""};
    naming.centred_norms = !head_is_converted(checkpoint, naming.scope);
    return naming;
}

Naming naming_detect(const Network *network, const Checkpoint *checkpoint) {
    if (network->as_head) {
        return detect_head(network, checkpoint);
    }
    static const Naming known[] = {
        {.prefix = "language_model.model", .head_name = "language_model.lm_head"},
        {.prefix = "model.language_model", .head_name = "lm_head"},
        {.prefix = "model", .head_name = "lm_head"},
    };
    Naming naming = {.prefix = network->prefix, .head_name = network->head_name};
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        Name name = name_join(known[i].prefix, "embed_tokens.weight");
        if (checkpoint_find(checkpoint, name.text)) {
            naming = known[i];
            break;
        }
    }
    naming.network = network;
    bool from_mlx = json_is_text(json_get(checkpoint_metadata(checkpoint), "format"), "mlx");
    naming.centred_norms = !is_converted(&naming, checkpoint, from_mlx);
    return naming;
}

static bool is_within(const char *tensor, const char *module) {
    size_t length = strlen(module);
    return strncmp(tensor, module, length) == 0 && tensor[length] == '.';
}

// Towers and the drafting head, under any of the prefixes that they are given.
static bool is_beside_text(const char *tensor) {
    static const char *const parts[] = {"visual",       "vision_tower", "audio_tower",
                                        "embed_vision", "embed_audio",  "mtp"};
    while (is_within(tensor, "model") || is_within(tensor, "language_model")) {
        tensor = strchr(tensor, '.') + 1;
    }
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        if (is_within(tensor, parts[i])) {
            return true;
        }
    }
    return false;
}

bool naming_is_spare(const Naming *naming, const char *tensor) {
    const Network *network = naming->network;
    if (naming->scope && *naming->scope) {
        return strncmp(tensor, naming->scope, strlen(naming->scope)) != 0;
    }
    for (const UnusedModule *unused = network->unused; unused; unused = unused->next) {
        Name module = naming_translate(naming, unused->module);
        if (is_within(tensor, module.text)) {
            return true;
        }
    }
    // Old checkpoints store the rotary frequencies, and many store a tied head a second time.
    Slice name = slice_of(tensor);
    bool is_head = is_within(tensor, naming->head_name) && !slice_ends_with(name, ".bias");
    return is_head || slice_ends_with(name, "rotary_emb.inv_freq") || is_beside_text(tensor);
}
