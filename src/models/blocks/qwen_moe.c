#include "models/blocks/qwen_moe.h"

#include "models/blocks/feed_forward.h"

void qwen_moe_declare(Network *network, QwenMoe *moe, Buffers *buffers, const char *module,
                      size_t hidden, QwenMoeTraits traits) {
    Config config = network->config;
    MlpShape shape = {hidden, config_size(config, "moe_intermediate_size", CONFIG_REQUIRED),
                      .nonlinearity = NONLINEAR_SILU};
    // transformers reads the first key and may write the second.
    bool renamed = !config_has(config, "num_experts") && config_has(config, "num_local_experts");
    ExpertNames names = {.module = network_name(network, module, "switch_mlp"),
                         .hf_module = network_name(network, module, "experts"),
                         .count_key = renamed ? "num_local_experts" : "num_experts",
                         .chosen_key = "num_experts_per_tok"};
    experts_declare(network, &moe->experts, names, shape);
    moe->experts.renormalize = traits.renormalize;
    size_t count = moe->experts.bank.count;
    network_add_router(network, &moe->router, network_name(network, module, "gate"), count, hidden);
    network_add_buffer(network, &buffers->queries, count);
    moe->has_shared = traits.has_shared;
    if (traits.has_shared) {
        shape.inner = config_size(config, "shared_expert_intermediate_size", CONFIG_REQUIRED);
        mlp_declare(network, &moe->shared, network_name(network, module, "shared_expert"), shape);
        network_add_router(network, &moe->shared_gate,
                           network_name(network, module, "shared_expert_gate"), 1, hidden);
        network_add_buffer(network, &buffers->gates, 1);
        network_add_buffer(network, &buffers->mixed, hidden);
    }
}

// The shared expert runs while the routed ones may still be on their way from the disk.
void qwen_moe_add(const Step *step, const QwenMoe *moe, const Buffers *buffers, Input input,
                  float *residual) {
    Projection scores = {.input = input,
                         .count = moe->has_shared ? 2 : 1,
                         .matrices = {&moe->router, &moe->shared_gate},
                         .outputs = {buffers->queries, buffers->gates}};
    ExpertSource *source = step_source(step, &moe->experts);
    STEP_RUN(step, project, &scores);
    STEP_RUN(step, route, &moe->experts, source, buffers->queries, input.rows);
    if (moe->has_shared) {
        STEP_RUN(step, run_mlp, &moe->shared, &input, (Destination){buffers->mixed, false});
    }
    STEP_RUN(step, run_experts, &moe->experts, source, &input, (Destination){residual, true});
    if (moe->has_shared) {
        RowSum sum = {.term = {.values = buffers->mixed, .rows = input.rows},
                      .width = moe->router.columns,
                      .out = {residual, true},
                      .gates = buffers->gates,
                      .factor = 1};
        STEP_RUN(step, sum_rows, &sum);
    }
}
