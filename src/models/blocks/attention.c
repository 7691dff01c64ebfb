#include "models/blocks/attention.h"

#include <math.h>

#define MAX_HEADS 2048

AttentionShape attention_read_shape(Config config, size_t hidden, size_t default_head_size) {
    AttentionShape shape = {.hidden = hidden};
    shape.heads = config_count(config, "num_attention_heads", CONFIG_REQUIRED, MAX_HEADS);
    shape.kv_heads = config_count(config, "num_key_value_heads", shape.heads, MAX_HEADS);
    size_t fallback = default_head_size ? default_head_size : hidden / shape.heads;
    shape.head_size = config_count(config, "head_dim", fallback, KV_MAX_HEAD_SIZE);
    if (shape.heads % shape.kv_heads != 0) {
        config_fail(config, ERROR_INVALID, "num_key_value_heads",
                    "is %zu, which does not divide num_attention_heads, %zu", shape.kv_heads,
                    shape.heads);
    }
    if (shape.head_size % 2 != 0 || shape.head_size > KV_MAX_HEAD_SIZE) {
        config_fail(config, ERROR_UNSUPPORTED, "head_dim", "must be even and at most %d, not %zu",
                    KV_MAX_HEAD_SIZE, shape.head_size);
    }
    return shape;
}

void attention_declare_buffers(Network *network, AttentionBuffers *buffers, AttentionShape shape) {
    network->kv = (KvFormat){.heads = shape.kv_heads, .head_size = shape.head_size};
    network_add_buffer(network, &buffers->queries, shape.heads * shape.head_size);
    network_add_buffer(network, &buffers->keys, shape.kv_heads * shape.head_size);
    network_add_buffer(network, &buffers->values, shape.kv_heads * shape.head_size);
    network_add_buffer(network, &buffers->mixed, shape.heads * shape.head_size);
}

void attention_declare(Network *network, Attention *attention, const char *module,
                       AttentionShape shape) {
    size_t width = shape.heads * shape.head_size;
    size_t kv_width = shape.kv_heads * shape.head_size;
    network_add_linear(network, &attention->query, network_name(network, module, "q_proj"), width,
                       shape.hidden, shape.input_biases);
    network_add_linear(network, &attention->key, network_name(network, module, "k_proj"), kv_width,
                       shape.hidden, shape.input_biases);
    network_add_linear(network, &attention->value, network_name(network, module, "v_proj"),
                       kv_width, shape.hidden, shape.input_biases);
    network_add_linear(network, &attention->output, network_name(network, module, "o_proj"),
                       shape.hidden, width, shape.output_bias);
    if (shape.head_norms) {
        network_add_norm(network, &attention->query_norm, network_name(network, module, "q_norm"),
                         shape.head_size, shape.epsilon);
        network_add_norm(network, &attention->key_norm, network_name(network, module, "k_norm"),
                         shape.head_size, shape.epsilon);
    }
    attention->heads = shape.heads;
    attention->kv_layer = network->kv_layers++;
}

static KvAccess cache_of(const Network *network, const Step *step, const Attention *attention,
                         const AttentionBuffers *buffers) {
    return (KvAccess){.rows = step->rows,
                      .row_count = step->row_count,
                      .rotary = &buffers->rotary,
                      .format = network->kv,
                      .page_offset =
                          attention->kv_layer * step->backend->kv_page_size(network->kv)};
}

static void store(const Step *step, const Attention *attention, const AttentionBuffers *buffers,
                  const KvAccess *cache, const float *residual, bool with_queries) {
    Projection projection = {.input = {residual, cache->row_count, attention->input_norm},
                             .count = with_queries ? 3 : 2,
                             .matrices = {&attention->key, &attention->value, &attention->query},
                             .outputs = {buffers->keys, buffers->values, buffers->queries}};
    STEP_RUN(step, project, &projection);
    STEP_RUN(step, store_kv, cache, buffers->keys, attention->key_norm, buffers->values);
}

static void mix(const Step *step, const Attention *attention, const AttentionBuffers *buffers,
                const KvAccess *cache, float *residual) {
    Queries queries = {.values = buffers->queries,
                       .heads = attention->heads,
                       .norm = attention->query_norm,
                       .scale = 1.0F / sqrtf((float)cache->format.head_size)};
    STEP_RUN(step, attend, cache, &queries, buffers->mixed);
    Projection projection = {.input = {.values = buffers->mixed, .rows = cache->row_count},
                             .count = 1,
                             .matrices = {&attention->output},
                             .outputs = {residual},
                             .accumulate = true};
    STEP_RUN(step, project, &projection);
}

void attention_add(const Network *network, const Step *step, const Attention *attention,
                   const AttentionBuffers *buffers, float *residual) {
    KvAccess cache = cache_of(network, step, attention, buffers);
    store(step, attention, buffers, &cache, residual, true);
    mix(step, attention, buffers, &cache, residual);
}

void attention_add_outputs(const Network *network, const Step *step, const Attention *attention,
                           const AttentionBuffers *buffers, float *residual) {
    KvAccess cache = cache_of(network, step, attention, buffers);
    store(step, attention, buffers, &cache, residual, false);
    if (step->output_count == 0) {
        return;
    }
    cache.rows = step->output_rows;
    cache.row_count = step->output_count;
    STEP_RUN(step, keep_rows, residual, attention->query.columns, step->output_indexes,
             step->output_count);
    STEP_RUN(step, prepare_rotary, &buffers->rotary, cache.rows, cache.row_count);
    Projection projection = {.input = {residual, cache.row_count, attention->input_norm},
                             .count = 1,
                             .matrices = {&attention->query},
                             .outputs = {buffers->queries}};
    STEP_RUN(step, project, &projection);
    mix(step, attention, buffers, &cache, residual);
}
