// What a device offers to models: memory, and one table of coarse operations.
// Operations cannot fail and return nothing. What they compute for a row does not depend on the
// other rows, their number, or the number of threads.
#pragma once

#include "backend/formats.h"
#include "base/budget.h"

// One token of a step.
typedef struct {
    int32_t token;
    uint32_t position;     // For the rotary embedding.
    uint32_t slot;         // Its place in its sequence's cache.
    uint32_t last_visible; // The last slot that it attends to. Never falls within a sequence.
    void *const *pages;    // Its sequence's KV pages. Rows of one sequence are adjacent.
} Row;

// x / sqrt(mean(x^2) + epsilon) * weight
typedef struct {
    float *weight; // NULL for no norm.
    float epsilon;
} Norm;

// What goes into a product.
typedef struct {
    const float *values; // [rows][the matrices' columns]
    size_t rows;
    Norm norm;
} Input;

#define PROJECTION_MAX_MATRICES 3

// Products of one input with several matrices.
typedef struct {
    Input input;
    size_t count;
    const Matrix *matrices[PROJECTION_MAX_MATRICES];
    float *outputs[PROJECTION_MAX_MATRICES]; // [rows][the matrix's rows]
    bool accumulate;                         // Add to the outputs.
} Projection;

// down(silu(gate(x)) * up(x))
typedef struct {
    Matrix gate;
    Matrix up;
    Matrix down;
} GatedMlp;

// Rotary embedding: turns the pairs (i, i + pairs) of a head by position * frequencies[i].
typedef struct {
    const float *frequencies; // [pairs]
    size_t pairs;
    float *turns; // [rows][cosine, sine][pairs], written by the `prepare_rotary` operation.
} Rotary;

// One layer's view of the KV cache, for the rows of a step.
typedef struct {
    const Row *rows;
    size_t row_count;
    const Rotary *rotary;
    KvFormat format;
    size_t page_offset; // Where this layer starts in every page.
} KvAccess;

typedef struct {
    const float *values; // [rows][heads][head size], before the norm and the rotation.
    size_t heads;        // A multiple of the cache's.
    Norm norm;           // Of each head.
    float scale;         // Of the scores.
} Queries;

typedef struct Backend Backend;

typedef struct {
    // out[row] = table[rows[row].token]
    void (*embed)(Backend *, const Matrix *table, const Row *rows, size_t count, float *out);
    void (*prepare_rotary)(Backend *, const Rotary *rotary, const Row *rows, size_t count);
    void (*project)(Backend *, const Projection *projection);
    // residual += mlp(input). The input may be the residual.
    void (*add_mlp)(Backend *, const GatedMlp *mlp, const Input *input, float *residual);
    // Norms and rotates the keys, and writes both to the rows' slots. Each: [rows][heads][head
    // size].
    void (*store_kv)(Backend *, const KvAccess *cache, const float *keys, Norm key_norm,
                     const float *values);
    // Reads keys and values only from the cache. `out` is shaped like the queries.
    void (*attend)(Backend *, const KvAccess *cache, const Queries *queries, float *out);
    // values[i] = values[kept[i]], for ascending `kept`.
    void (*keep_rows)(Backend *, float *values, size_t width, const uint32_t *kept, size_t count);
} Operations;

// A machine's limits, to set speeds beside.
typedef struct {
    double read_bytes;  // A second, from memory.
    double integer_ops; // A second, in int8 products. A multiply-add is two.
    double float_ops;   // The same in float32.
} Roofline;

struct Backend {
    char description[64];
    const Operations *operations;
    // Computes nothing and touches no buffer, but notes the workspace that each call would need; an
    // entry that needs none is NULL. A model runs its largest step through this table, and then
    // calls `reserve_workspace`.
    const Operations *rehearsal;
    bool (*reserve_workspace)(Backend *, Error *error);

    // Zeroed, and counted against the device's budget.
    void *(*alloc)(Backend *, size_t size, Error *error);
    void (*release)(Backend *, void *memory);
    void (*copy)(Backend *, void *to, const void *from, size_t size);

    size_t (*matrix_size)(const Matrix *matrix);
    void (*load_rows)(Backend *, const Matrix *matrix, const StoredRows *rows);
    // Of one layer's part of a page.
    size_t (*kv_page_size)(KvFormat format);

    // Takes about a second.
    bool (*measure)(Backend *, Roofline *roofline, Error *error);
    void (*destroy)(Backend *);
};
