// A model as its family declares it from config.json: weights, working buffers, the shape of its
// cache, and a forward pass. Declaring allocates nothing large and reads no tensor.
#pragma once

#include "backend/backend.h"
#include "models/config.h"
#include "models/inventory.h"

#define NETWORK_MAX_LAYERS 1024
#define NETWORK_MAX_CONTEXT ((size_t)1 << 24)

// One pass over a ragged batch.
typedef struct {
    Backend *backend;
    const Operations *operations; // The back end's, or its rehearsal.
    const Row *rows;
    size_t row_count;
    // The rows that ask for logits, and their places among all rows, ascending.
    const Row *output_rows;
    const uint32_t *output_indexes;
    size_t output_count;
    float *logits; // [output_count][vocabulary]
} Step;

// Calls one of the back end's operations.
#define STEP_RUN(step, operation, ...)                                                           \
    ((step)->operations->operation ? (step)->operations->operation((step)->backend, __VA_ARGS__) \
                                   : (void)0)

// Where a tensor goes when it is loaded: one of the two is set.
typedef struct DeclaredWeight {
    WeightSpec spec;
    Matrix *matrix;
    float **vector;
    struct DeclaredWeight *next;
} DeclaredWeight;

typedef struct DeclaredBuffer {
    float **buffer;
    size_t width;
    struct DeclaredBuffer *next;
} DeclaredBuffer;

typedef struct Network Network;

struct Network {
    Arena *arena;
    Config config; // Failures to declare are recorded in its error too.
    const char *family;
    size_t vocabulary;
    size_t trained_context;
    const Matrix *head;

    KvFormat kv; // The scalar is the user's choice, filled in later.
    size_t kv_layers;

    DeclaredWeight *weights;
    DeclaredWeight *last_weight;
    size_t weight_count;
    DeclaredBuffer *buffers;

    const void *layers; // The family's own.
    void (*forward)(const Network *network, const Step *step);
};

// Finds the family and has it declare the network, which lives in `arena`.
bool network_declare(Network *network, Arena *arena, const Json *config, Error *error);

// The rest is for families. After a failure these do nothing, or give NULL.

void *network_alloc(Network *network, size_t size);
// "PREFIX.NAME"
const char *network_name(Network *network, const char *prefix, const char *name);
void network_add_embedding(Network *network, Matrix *table, const char *module, size_t rows,
                           size_t columns);
void network_add_linear(Network *network, Matrix *matrix, const char *module, size_t rows,
                        size_t columns, bool has_bias);
void network_add_norm(Network *network, Norm *norm, const char *module, size_t width,
                      float epsilon);
// Room for `width` floats for each row of a step.
void network_add_buffer(Network *network, float **buffer, size_t width);
