// Grouped-query self-attention, with a norm before it and the residual added after.
#pragma once

#include "models/network.h"

typedef struct {
    size_t hidden;
    size_t heads;
    size_t kv_heads;
    size_t head_size;
    bool input_biases; // On the query, key and value projections.
    bool output_bias;
    bool head_norms; // On each query and key.
    float epsilon;
} AttentionShape;

typedef struct {
    Norm input_norm; // The layer declares it: families name it differently.
    Matrix query;
    Matrix key;
    Matrix value;
    Matrix output;
    Norm query_norm;
    Norm key_norm;
    size_t heads;
    size_t kv_layer; // Its place in a page.
} Attention;

// What all of a network's attention layers share.
typedef struct {
    Rotary rotary;
    float *queries; // [rows][heads][head size]
    float *keys;    // [rows][KV heads][head size]
    float *values;  // The same.
    float *mixed;   // Like the queries.
} AttentionBuffers;

// Reads and checks the head counts. A default head size of 0 divides the hidden size among heads.
AttentionShape attention_read_shape(Config config, size_t hidden, size_t default_head_size);
void attention_declare_buffers(Network *network, AttentionBuffers *buffers, AttentionShape shape);
void attention_declare(Network *network, Attention *attention, const char *module,
                       AttentionShape shape);

// residual: [step's rows][hidden]
void attention_add(const Network *network, const Step *step, const Attention *attention,
                   const AttentionBuffers *buffers, float *residual);

// For the last layer, where only the cache and the output rows matter. Every row's key and value
// are stored, and `residual` is left holding just the output rows.
void attention_add_outputs(const Network *network, const Step *step, const Attention *attention,
                           const AttentionBuffers *buffers, float *residual);
