// Grouped-query self-attention, from the norm before it to its output projection.
#pragma once

#include "models/blocks/buffers.h"

typedef struct {
    size_t hidden;
    size_t heads;
    size_t kv_heads;
    size_t head_size;
    size_t window; // 0 sees every token.
    float scale;
    const Rotary *rotary;
    NormStyle norms;
    bool input_biases; // On the query, key and value projections.
    bool output_bias;
    bool head_norms;     // On each query and key.
    bool value_norm;     // With no weight.
    bool keys_as_values; // The values are the keys before their norm and rotation.
    bool gated;          // The query projection also gives a gate for each head's result.
} AttentionShape;

typedef struct {
    AttentionShape shape;
    Matrix query;
    Matrix key;
    Matrix value;
    Matrix output;
    Norm query_norm;
    Norm key_norm;
    size_t kv_layer; // Its place among the layers of its kind.
    bool borrows_kv; // From an earlier layer.
} Attention;

// Reads and checks the head counts. A default head size of 0 divides the hidden size among heads.
AttentionShape attention_read_shape(Config config, size_t hidden, size_t default_head_size);
void attention_check_shape(Config config, AttentionShape shape);

// With `borrows_kv`, the layer reads the cache of the last one of its kind so far.
void attention_declare(Network *network, Attention *attention, Buffers *buffers, const char *module,
                       AttentionShape shape, bool borrows_kv);

// Only writes the rows' keys and values.
void attention_store(const Network *network, const Step *step, const Attention *attention,
                     const Buffers *buffers, Input input);
// If `last_state`, no later layer keeps any, and only the step's output rows go on.
void attention_run(const Network *network, Step *step, const Attention *attention,
                   const Buffers *buffers, Input input, Destination out, bool last_state);
