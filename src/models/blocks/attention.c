#include "models/blocks/attention.h"

#include <math.h>

#define MAX_HEADS 2048

void attention_check_shape(Config config, AttentionShape shape) {
    if (shape.heads % shape.kv_heads != 0) {
        config_fail(config, ERROR_INVALID, "num_key_value_heads",
                    "is %zu, which does not divide num_attention_heads, %zu", shape.kv_heads,
                    shape.heads);
    }
    if (shape.head_size % 2 != 0 || shape.head_size > KV_MAX_HEAD_SIZE) {
        config_fail(config, ERROR_UNSUPPORTED, "head_dim", "must be even and at most %d, not %zu",
                    KV_MAX_HEAD_SIZE, shape.head_size);
    }
}

AttentionShape attention_read_shape(Config config, size_t hidden, size_t default_head_size) {
    AttentionShape shape = {.hidden = hidden};
    shape.heads = config_count(config, "num_attention_heads", CONFIG_REQUIRED, MAX_HEADS);
    shape.kv_heads = config_count(config, "num_key_value_heads", shape.heads, MAX_HEADS);
    size_t fallback = default_head_size ? default_head_size : hidden / shape.heads;
    shape.head_size = config_count(config, "head_dim", fallback, KV_MAX_HEAD_SIZE);
    shape.scale = 1.0F / sqrtf((float)shape.head_size);
    attention_check_shape(config, shape);
    return shape;
}

static StateKind kind_of(const AttentionShape *shape) {
    return shape->window ? STATE_WINDOW : STATE_FULL;
}

static void declare_keys_and_values(Network *network, Attention *attention, Buffers *buffers,
                                    const char *module) {
    AttentionShape shape = attention->shape;
    size_t width = shape.kv_heads * shape.head_size;
    network_add_linear(network, &attention->key, network_name(network, module, "k_proj"), width,
                       shape.hidden, shape.input_biases);
    if (!shape.keys_as_values) {
        network_add_linear(network, &attention->value, network_name(network, module, "v_proj"),
                           width, shape.hidden, shape.input_biases);
    }
    network_add_buffer(network, &buffers->keys, width);
    network_add_buffer(network, &buffers->values, width);
    StateLayout *layout = &network->states[kind_of(&shape)];
    layout->kv = (KvFormat){.heads = shape.kv_heads, .head_size = shape.head_size};
    layout->window = shape.window;
}

// A drafting head's layer reads its target's cache, or is one more layer in it.
static void join_target(Network *network, Attention *attention) {
    AttentionShape *shape = &attention->shape;
    StateKind kind = kind_of(shape);
    const StateLayout *layout = &network->target->states[kind];
    const char *type = kind == STATE_FULL ? "full" : "sliding";
    if (layout->layers == 0) {
        config_fail(network->config, ERROR_INVALID, "layer_types",
                    "calls for %s attention, which the model lacks", type);
    } else if (layout->kv.heads != shape->kv_heads || layout->kv.head_size != shape->head_size) {
        config_fail(network->config, ERROR_INVALID, "num_key_value_heads",
                    "and head_dim give %s attention %zu heads of %zu, but the model has %zu of %zu",
                    type, shape->kv_heads, shape->head_size, layout->kv.heads,
                    layout->kv.head_size);
    } else if (layout->window != shape->window) {
        config_fail(network->config, ERROR_INVALID, "sliding_window",
                    "is %zu, but the model's is %zu", shape->window, layout->window);
    }
    attention->kv_layer = attention->borrows_kv ? network_borrow_state(network->target, kind)
                                                : network_add_state(network->target, kind);
}

void attention_declare(Network *network, Attention *attention, Buffers *buffers, const char *module,
                       AttentionShape shape, bool borrows_kv) {
    *attention = (Attention){.shape = shape, .borrows_kv = borrows_kv};
    size_t width = shape.heads * shape.head_size;
    size_t query_width = shape.gated ? 2 * width : width;
    network_add_linear(network, &attention->query, network_name(network, module, "q_proj"),
                       query_width, shape.hidden, shape.input_biases);
    if (borrows_kv) {
        network_add_unused(network, network_name(network, module, "k_proj"));
        network_add_unused(network, network_name(network, module, "v_proj"));
        network_add_unused(network, network_name(network, module, "k_norm"));
    } else {
        declare_keys_and_values(network, attention, buffers, module);
    }
    network_add_linear(network, &attention->output, network_name(network, module, "o_proj"),
                       shape.hidden, width, shape.output_bias);
    if (shape.head_norms) {
        network_add_norm(network, &attention->query_norm, network_name(network, module, "q_norm"),
                         shape.head_size, shape.norms);
    }
    if (shape.head_norms && !borrows_kv) {
        network_add_norm(network, &attention->key_norm, network_name(network, module, "k_norm"),
                         shape.head_size, shape.norms);
    }
    network_add_buffer(network, &buffers->queries, query_width);
    network_add_buffer(network, &buffers->mixed, width);
    if (network->target) {
        join_target(network, attention);
        return;
    }
    StateKind kind = kind_of(&shape);
    attention->kv_layer =
        borrows_kv ? network_borrow_state(network, kind) : network_add_state(network, kind);
}

// Whether the layer has work in this coding.
static bool uses_coding(const Step *step, const Attention *attention, KvCoding coding) {
    return attention->shape.window ? coding == KV_PLAIN : step->kv_codings >> coding & 1;
}

static KvAccess cache_of(const Network *network, const Step *step, const Attention *attention,
                         KvCoding coding) {
    StateKind kind = kind_of(&attention->shape);
    bool sees_ahead = step->is_two_way && kind == STATE_WINDOW;
    return (KvAccess){.rows = sees_ahead ? step->sides[step->side].window_rows : step->rows,
                      .row_count = step->row_count,
                      .rotary = attention->shape.rotary,
                      .kind = kind,
                      .window = attention->shape.window,
                      .format = network_kv_format(network, kind, coding),
                      .page_offset =
                          network_state_offset(network, step, kind, coding, attention->kv_layer)};
}

static void add_matrix(Projection *projection, const Matrix *matrix, float *out) {
    projection->matrices[projection->count] = matrix;
    projection->outputs[projection->count++] = out;
}

static void store(const Network *network, const Step *step, const Attention *attention,
                  const Buffers *buffers, Input input, bool with_queries) {
    const AttentionShape *shape = &attention->shape;
    Projection projection = {.input = input};
    add_matrix(&projection, &attention->key, buffers->keys);
    if (!shape->keys_as_values) {
        add_matrix(&projection, &attention->value, buffers->values);
    }
    if (with_queries) {
        add_matrix(&projection, &attention->query, buffers->queries);
    }
    STEP_RUN(step, project, &projection);

    Heads keys = {buffers->keys, attention->key_norm};
    Heads values = {shape->keys_as_values ? buffers->keys : buffers->values,
                    {.epsilon = shape->value_norm ? shape->norms.epsilon : 0}};
    for (KvCoding coding = 0; coding < KV_CODINGS; coding++) {
        if (uses_coding(step, attention, coding)) {
            KvAccess cache = cache_of(network, step, attention, coding);
            STEP_RUN(step, store_kv, &cache, keys, values);
        }
    }
}

void attention_store(const Network *network, const Step *step, const Attention *attention,
                     const Buffers *buffers, Input input) {
    store(network, step, attention, buffers, input, false);
}

void attention_run(const Network *network, Step *step, const Attention *attention,
                   const Buffers *buffers, Input input, Destination out, bool last_state) {
    bool narrows = last_state && step->output_count < step->row_count;
    if (!attention->borrows_kv) {
        store(network, step, attention, buffers, input, !narrows);
    }
    if (narrows) {
        network_keep_outputs(network, step);
    }
    if (narrows || attention->borrows_kv) {
        project_one(step, &attention->query, input.values, input.norm,
                    (Destination){buffers->queries, false});
    }
    Queries queries = {.input = {buffers->queries, attention->query_norm},
                       .heads = attention->shape.heads,
                       .scale = attention->shape.scale,
                       .gated = attention->shape.gated};
    for (KvCoding coding = 0; coding < KV_CODINGS; coding++) {
        if (uses_coding(step, attention, coding)) {
            KvAccess cache = cache_of(network, step, attention, coding);
            STEP_RUN(step, attend, &cache, &queries, buffers->mixed);
        }
    }
    project_one(step, &attention->output, buffers->mixed, (Norm){0}, out);
}
