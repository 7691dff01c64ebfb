#include "models/blocks/delta_net.h"

#define MAX_HEADS 1024
#define MAX_HEAD_SIZE 1024

static DeltaShape read_shape(Config config) {
    DeltaShape shape;
    shape.key_heads = config_count(config, "linear_num_key_heads", 16, MAX_HEADS);
    shape.value_heads = config_count(config, "linear_num_value_heads", 32, MAX_HEADS);
    shape.key_size = config_count(config, "linear_key_head_dim", 128, MAX_HEAD_SIZE);
    shape.value_size = config_count(config, "linear_value_head_dim", 128, MAX_HEAD_SIZE);
    shape.taps = config_count(config, "linear_conv_kernel_dim", 4, DELTA_MAX_TAPS);
    if (shape.value_heads % shape.key_heads != 0) {
        config_fail(config, ERROR_INVALID, "linear_num_key_heads",
                    "is %zu, which does not divide linear_num_value_heads, %zu", shape.key_heads,
                    shape.value_heads);
    }
    return shape;
}

void delta_net_declare(Network *network, DeltaNet *net, Buffers *buffers, const char *module,
                       size_t hidden, float epsilon) {
    DeltaShape shape = read_shape(network->config);
    DeltaRule *rule = &net->rule;
    size_t channels = delta_channels(shape);
    size_t heads = shape.value_heads;
    size_t width = heads * shape.value_size;
    rule->shape = shape;
    network_add_linear(network, &net->channels, network_name(network, module, "in_proj_qkv"),
                       channels, hidden, false);
    network_add_linear(network, &net->gates, network_name(network, module, "in_proj_z"), width,
                       hidden, false);
    network_add_linear(network, &net->steps, network_name(network, module, "in_proj_a"), heads,
                       hidden, false);
    network_add_linear(network, &net->strengths, network_name(network, module, "in_proj_b"), heads,
                       hidden, false);
    WeightSpec convolution = {network_name(network, module, "conv1d"), WEIGHT_CONVOLUTION,
                              .rows = channels, .columns = shape.taps};
    network_add_weight(network, (DeclaredWeight){convolution, .vector = &rule->convolution});
    network_add_parameter(network, &rule->log_rates, network_name(network, module, "A_log"), heads);
    network_add_parameter(network, &rule->step_biases, network_name(network, module, "dt_bias"),
                          heads);
    network_add_norm(network, &rule->norm, network_name(network, module, "norm"), shape.value_size,
                     (NormStyle){.epsilon = epsilon});
    network_add_linear(network, &net->output, network_name(network, module, "out_proj"), hidden,
                       width, false);

    network_add_buffer(network, &buffers->queries, channels);
    network_add_buffer(network, &buffers->gates, width);
    network_add_buffer(network, &buffers->keys, heads);
    network_add_buffer(network, &buffers->values, heads);
    network_add_buffer(network, &buffers->mixed, width);
    network->states[STATE_RECURRENT].delta = shape;
    net->state_layer = network_add_state(network, STATE_RECURRENT);
}

void delta_net_run(const Network *network, Step *step, const DeltaNet *net, const Buffers *buffers,
                   Input input, Destination out, bool last_state) {
    Projection projection = {
        .input = input,
        .count = 4,
        .matrices = {&net->channels, &net->gates, &net->steps, &net->strengths},
        .outputs = {buffers->queries, buffers->gates, buffers->keys, buffers->values}};
    STEP_RUN(step, project, &projection);
    size_t offset =
        network_state_offset(network, step, STATE_RECURRENT, KV_PLAIN, net->state_layer);
    DeltaInputs inputs = {.rows = step->rows,
                          .row_count = step->row_count,
                          .page_offset = offset,
                          .mixed = buffers->queries,
                          .gates = buffers->gates,
                          .steps = buffers->keys,
                          .strengths = buffers->values,
                          .most_drafts = network->states[STATE_RECURRENT].most_drafts};
    STEP_RUN(step, run_delta_rule, &net->rule, &inputs, buffers->mixed);
    if (last_state) {
        STEP_RUN(step, keep_rows, buffers->mixed, net->output.columns, step->output_indexes,
                 step->output_count);
        network_keep_outputs(network, step);
    }
    project_one(step, &net->output, buffers->mixed, (Norm){0}, out);
}
