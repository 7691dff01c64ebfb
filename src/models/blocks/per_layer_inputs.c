#include "models/blocks/per_layer_inputs.h"

#include <math.h>

#define MAX_WIDTH 4096

float embedding_scale(const Matrix *table, size_t width) {
    // A table with bytes for scales has no type of its own, and MLX decodes it to BF16.
    Encoding encoding = table->format.encoding;
    bool has_type = encoding == ENCODING_FLOAT || encoding == ENCODING_AFFINE;
    ScalarType type = has_type ? table->format.scalar : SCALAR_BF16;
    float rounded;
    scalar_store(type, &rounded, 0, sqrtf((float)width));
    return scalar_load(type, &rounded, 0);
}

void per_layer_declare(Network *network, PerLayerInputs *inputs, Buffers *buffers, const Ends *ends,
                       NormStyle norms) {
    Config config = network->config;
    inputs->width = config_count_or_zero(config, "hidden_size_per_layer_input", 256, MAX_WIDTH);
    if (inputs->width == 0) {
        return;
    }
    size_t rows = config_size(config, "vocab_size_per_layer_input", 262144);
    if (rows < network->vocabulary) {
        config_fail(config, ERROR_UNSUPPORTED, "vocab_size_per_layer_input", "is below vocab_size");
    }
    size_t width = ends->layer_count * inputs->width;
    const char *prefix = network->prefix;
    network_add_embedding(network, &inputs->table,
                          network_name(network, prefix, "embed_tokens_per_layer"), rows, width);
    network_add_linear(network, &inputs->projection,
                       network_name(network, prefix, "per_layer_model_projection"), width,
                       ends->hidden, false);
    // The projection is to be divided by the root of the hidden size first, which a norm only
    // notices through its epsilon.
    norms.epsilon *= (float)ends->hidden;
    network_add_norm(network, &inputs->norm,
                     network_name(network, prefix, "per_layer_projection_norm"), inputs->width,
                     norms);
    network_add_carried_buffer(network, &inputs->vectors, width);
    network_add_buffer(network, &buffers->queries, width);
}

void per_layer_declare_step(Network *network, PerLayerStep *step, const PerLayerInputs *inputs,
                            const char *layer, NormStyle norms) {
    size_t hidden = inputs->projection.columns;
    network_add_linear(network, &step->gate, network_name(network, layer, "per_layer_input_gate"),
                       inputs->width, hidden, false);
    network_add_linear(network, &step->projection,
                       network_name(network, layer, "per_layer_projection"), hidden, inputs->width,
                       false);
    network_add_norm(network, &step->norm,
                     network_name(network, layer, "post_per_layer_input_norm"), hidden, norms);
}

void per_layer_prepare(const Step *step, const PerLayerInputs *inputs, const Buffers *buffers,
                       const Ends *ends) {
    float scale = embedding_scale(&inputs->table, inputs->width);
    STEP_RUN(step, embed, &inputs->table, step->rows, step->row_count, scale, inputs->vectors);
    project_one(step, &inputs->projection, ends->residual, (Norm){0},
                (Destination){buffers->queries, false});
    RowSum sum = {.term = {buffers->queries, step->row_count * ends->layer_count, inputs->norm},
                  .width = inputs->width,
                  .out = {inputs->vectors, true},
                  .factor = (float)M_SQRT1_2};
    STEP_RUN(step, sum_rows, &sum);
}

void per_layer_run(const Step *step, const PerLayerInputs *inputs, const PerLayerStep *layer,
                   size_t index, const Buffers *buffers, const float *residual, float *out) {
    Projection gate = {.input = {.values = residual, .rows = step->row_count},
                       .count = 1,
                       .matrices = {&layer->gate},
                       .outputs = {buffers->queries},
                       .gated = inputs->vectors + index * inputs->width,
                       .gated_stride = inputs->table.columns};
    STEP_RUN(step, project, &gate);
    project_one(step, &layer->projection, buffers->queries, (Norm){0}, (Destination){out, false});
}
