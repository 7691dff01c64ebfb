#include "models/split.h"

#include "base/checked.h"
#include "models/network.h"

// Picks `chosen` of `count` things as they come.
typedef struct {
    size_t chosen;
    size_t count;
    size_t seen;
    bool is_chosen; // The latest.
} Picker;

// They are spread evenly, so that one can be uploaded while the layers before it run. The last is
// always among them: in a prefill, the last layer computes little more than nothing.
static void pick_next(Picker *picker) {
    size_t before = picker->seen++ * picker->chosen / picker->count;
    picker->is_chosen = picker->seen * picker->chosen / picker->count > before;
}

size_t split_round_layers(const Network *network, size_t gpu_layers) {
    size_t least = gpu_layers > 0 ? network->joined_layers : 0;
    return size_min(size_max(gpu_layers, least), network->layer_count);
}

// Tokens are looked up where the first layer runs, or else where a tied head has their table.
static Side entry_side(const Network *network, size_t gpu_layers) {
    bool is_tied = network->head == network->embedding;
    return gpu_layers == network->layer_count || (gpu_layers > 0 && is_tied) ? SIDE_GPU : SIDE_HOST;
}

static Side user_side(const Network *network, const DeclaredWeight *weight, size_t gpu_layers) {
    if (weight->layer == NETWORK_ENTRY) {
        return entry_side(network, gpu_layers);
    }
    return gpu_layers > 0 && weight->layer + gpu_layers >= network->layer_count ? SIDE_GPU
                                                                                : SIDE_HOST;
}

static bool is_table(const Network *network, const DeclaredWeight *weight) {
    return weight->spec.role == WEIGHT_EMBEDDING && weight->matrix != network->head;
}

static bool starts_bank(const DeclaredWeight *weight) {
    return weight->bank && weight->matrix == weight->bank->matrices;
}

static bool starts_mlp(const DeclaredWeight *weight) {
    return weight->mlp && weight->matrix == &weight->mlp->gate;
}

Split split_leanest(const Network *network, size_t gpu_layers) {
    Split split = {.gpu_layers = gpu_layers};
    for (const DeclaredWeight *weight = network->weights; weight; weight = weight->next) {
        if (user_side(network, weight, gpu_layers) == SIDE_GPU) {
            split.host_tables |= is_table(network, weight);
            split.host_banks += starts_bank(weight);
            split.host_mlps += starts_mlp(weight);
        }
    }
    return split;
}

static void place_weights(Network *network, Split split) {
    Split leanest = split_leanest(network, split.gpu_layers);
    Picker banks = {.chosen = split.host_banks, .count = leanest.host_banks};
    Picker mlps = {.chosen = split.host_mlps, .count = leanest.host_mlps};
    for (DeclaredWeight *weight = network->weights; weight; weight = weight->next) {
        bool for_gpu = user_side(network, weight, split.gpu_layers) == SIDE_GPU;
        if (for_gpu && (starts_bank(weight) || starts_mlp(weight))) {
            pick_next(weight->bank ? &banks : &mlps);
        }
        bool stays = (weight->bank && banks.is_chosen) || (weight->mlp && mlps.is_chosen) ||
                     (split.host_tables && is_table(network, weight));
        weight->side = for_gpu && !stays ? SIDE_GPU : SIDE_HOST;
        if (weight->matrix) {
            weight->matrix->on_host = for_gpu && stays;
        }
    }
}

void split_apply(Network *network, Split split) {
    network->host_layers = network->layer_count - split.gpu_layers;
    network->entry_side = entry_side(network, split.gpu_layers);
    for (StateKind kind = 0; kind < STATE_KINDS; kind++) {
        network->states[kind].host_layers = 0;
    }
    for (const DeclaredState *state = network->keepers; state; state = state->next) {
        network->states[state->kind].host_layers += state->layer < network->host_layers;
    }
    place_weights(network, split);
}
