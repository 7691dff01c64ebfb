#include "models/blocks/feed_forward.h"

#include "base/checked.h"

void mlp_declare(Network *network, GatedMlp *mlp, const char *module, MlpShape shape) {
    const DeclaredWeight *before = network->last_weight;
    mlp->nonlinearity = shape.nonlinearity;
    network_add_linear(network, &mlp->gate, network_name(network, module, "gate_proj"), shape.inner,
                       shape.hidden, shape.biases);
    network_add_linear(network, &mlp->up, network_name(network, module, "up_proj"), shape.inner,
                       shape.hidden, shape.biases);
    network_add_linear(network, &mlp->down, network_name(network, module, "down_proj"),
                       shape.hidden, shape.inner, shape.biases);
    for (DeclaredWeight *added = before ? before->next : network->weights; added;
         added = added->next) {
        added->mlp = mlp;
    }
}

static void add_bank(Network *network, ExpertBank *bank) {
    if (!network->banks) {
        network->banks = network_alloc(network, NETWORK_MAX_LAYERS * sizeof *network->banks);
    }
    if (network->banks) {
        bank->index = network->bank_count;
        network->banks[network->bank_count++] = bank;
    }
}

void experts_declare(Network *network, Experts *experts, ExpertNames names, MlpShape shape) {
    static const char *const parts[EXPERT_MATRICES] = {"gate_proj", "up_proj", "down_proj"};
    size_t count = config_count(network->config, names.count_key, CONFIG_REQUIRED, MAX_EXPERTS);
    size_t most = size_min(count, MAX_CHOSEN_EXPERTS);
    *experts =
        (Experts){.bank.count = count,
                  .nonlinearity = shape.nonlinearity,
                  .chosen = config_count(network->config, names.chosen_key, CONFIG_REQUIRED, most),
                  .score_factor = 1,
                  .renormalize = true};
    for (size_t which = 0; which < EXPERT_MATRICES; which++) {
        bool narrows = which == EXPERT_DOWN;
        WeightSpec spec = {network_name(network, names.module, parts[which]), WEIGHT_EXPERTS,
                           .rows = narrows ? shape.hidden : shape.inner,
                           .columns = narrows ? shape.inner : shape.hidden};
        network_add_weight(network,
                           (DeclaredWeight){spec, &experts->bank.matrices[which],
                                            .bank = &experts->bank, .hf_module = names.hf_module});
    }
    add_bank(network, &experts->bank);
}
