// A model as its family declares it from config.json: weights, working buffers, the shape of its
// state, and a forward pass. Declaring allocates nothing large and reads no tensor.
#pragma once

#include "backend/backend.h"
#include "models/config.h"
#include "models/inventory.h"
#include "models/split.h"

#define NETWORK_MAX_LAYERS 1024
#define NETWORK_MAX_CONTEXT ((size_t)1 << 24)

// In place of a layer's number: before the first. The head comes after the last.
#define NETWORK_ENTRY SIZE_MAX

// One pass over a ragged batch.
typedef struct {
    struct {
        Backend *backend;
        const Operations *operations;
        const Row *rows; // With the pages of that side.
        const Row *window_rows;
    } sides[SIDE_COUNT];
    bool is_dry;     // Its operations compute nothing, so nothing is copied between the sides.
    bool is_two_way; // Some rows see ahead in windows, which therefore read `window_rows`.

    // Those of the side that is running.
    Side side;
    Backend *backend;
    const Operations *operations; // The back end's, or a table that computes nothing.
    const Row *rows;

    ExpertSource *experts; // NULL if all are resident.
    unsigned kv_codings;   // A bit for each that a row may have.
    size_t row_count;
    // The rows that ask for logits, and their places among all rows, ascending.
    const Row *output_rows;
    const uint32_t *output_indexes;
    size_t output_count;
    float *logits; // [output_count][vocabulary]
} Step;

// Calls one of the back end's operations, unless the step has no rows left.
#define STEP_RUN(step, operation, ...)                                 \
    ((step)->row_count > 0 && (step)->operations->operation            \
         ? (step)->operations->operation((step)->backend, __VA_ARGS__) \
         : (void)0)

static inline ExpertSource *step_source(const Step *step, const Experts *experts) {
    return experts->bank.blocks ? NULL : step->experts;
}

// Where a tensor goes when it is loaded: to `matrix` or to `vector`.
typedef struct DeclaredWeight {
    WeightSpec spec;
    Matrix *matrix;
    float **vector;
    ExpertBank *bank;      // If `matrix` is one of a bank's.
    const char *hf_module; // What Hugging Face checkpoints call that bank.
    bool centred;          // A norm that Hugging Face checkpoints store less 1.
    const GatedMlp *mlp;   // If it is one of an MLP's matrices or biases.
    bool is_narrowed; // The checkpoint holds floats of `stored_scalar`, which loading quantizes.
    ScalarType stored_scalar;
    size_t layer;
    Side side; // Whose memory holds it.
    struct DeclaredWeight *next;
} DeclaredWeight;

typedef struct DeclaredBuffer {
    float **buffer;
    size_t width;
    bool carried; // Later layers read what earlier ones left there.
    float *places[SIDE_COUNT];
    struct DeclaredBuffer *next;
} DeclaredBuffer;

// A layer that keeps state.
typedef struct DeclaredState {
    size_t layer;
    StateKind kind;
    struct DeclaredState *next;
} DeclaredState;

// Modules that a checkpoint may hold and the model does not use.
typedef struct UnusedModule {
    const char *module;
    struct UnusedModule *next;
} UnusedModule;

// The layers that keep one kind of state all have the same shape.
typedef struct {
    size_t layers;
    size_t host_layers; // The first so many of them run on the CPU.
    KvFormat kv;        // The scalar is the user's choice, filled in later.
    size_t window;      // For STATE_WINDOW.
    DeltaShape delta;   // For STATE_RECURRENT,
    size_t most_drafts; // and how many it has room to save, which is filled in later.
    size_t preamble;    // Bytes of a page that come before its layers, on the head's side.
} StateLayout;

// How a family reads the rows that a tower supplies.
typedef struct {
    int32_t token;       // What such a row looks up in tables.
    bool two_way;        // In windows, the rows of one image see each other both ways.
    bool grid_positions; // An image's rows share a position, and have their places in a grid.
} MediaTraits;

// What reads a network's final hidden states, and so takes part in its steps: a drafting head.
typedef struct {
    void (*follow)(void *context, const Step *step, Input hidden); // NULL if there is none.
    void *context;
    bool needs_every_row; // And not only those that ask for logits.
} Follower;

struct Network {
    Arena *arena;
    Config config; // The text model's. Failures to declare are recorded in its error too.
    Config outer_config;
    const char *family;
    // MLX's names for the text model and its head. Multimodal families nest them.
    const char *prefix;
    const char *head_name;

    size_t vocabulary;
    size_t trained_context;
    size_t layer_count;
    size_t joined_layers; // The last so many share state, so they run on one side.
    const Matrix *embedding;
    const Matrix *head;
    StateLayout states[STATE_KINDS];
    ExpertBank **banks;
    size_t bank_count;
    MediaTraits media;

    // As it is split.
    size_t host_layers;
    Side entry_side;

    size_t declared_layer;  // The one that is being declared.
    DeclaredState *keepers; // The latest first.
    DeclaredWeight *weights;
    DeclaredWeight *last_weight;
    size_t weight_count;
    DeclaredBuffer *buffers;
    UnusedModule *unused;

    Follower follower;
    // These are set in a drafting head's own network. Its layers use the state of its target, which
    // is NULL if the head is only being converted.
    struct HeadNetwork *as_head;
    Network *target;

    const void *layers; // The family's own.
    void (*forward)(const Network *network, Step *step);
};

// Finds the family and has it declare the network, which lives in `arena`.
bool network_declare(Network *network, Arena *arena, const Json *config, Error *error);

// The same, but the config may also be a drafting head's.
bool network_declare_any(Network *network, Arena *arena, const Json *config, Error *error);

// Sets `rounds_inputs` in all its matrices.
void network_round_inputs(const Network *network);

// How many of a side's layers keep one kind of state.
size_t network_state_layers(const Network *network, Side side, StateKind kind);
// Only full attention is compressed.
KvFormat network_kv_format(const Network *network, StateKind kind, KvCoding coding);
// Of one layer's part of a page.
size_t network_layer_state_size(const Network *network, const Backend *backend, StateKind kind,
                                KvCoding coding);
// Where that part starts, on the side that is running. `place` is from network_add_state.
size_t network_state_offset(const Network *network, const Step *step, StateKind kind,
                            KvCoding coding, size_t place);
// What a page has on one side before its first layer.
size_t network_state_preamble(const Network *network, Side side, StateKind kind);

// The forward pass, across both sides.
void network_run(const Network *network, Step *step);
// Comes before each layer. If the layer is on the other side, the carried buffers cross over, and
// every buffer's pointer changes.
void network_enter_layer(const Network *network, Step *step, size_t index);

// Once the last state is written, nothing would read the other rows: this drops them from the step
// and from the carried buffers.
void network_keep_outputs(const Network *network, Step *step);

// The rest is for families. After a failure these do nothing, or give NULL.

void *network_alloc(Network *network, size_t size);
// "PREFIX.NAME", or "NAME" if the prefix is empty.
const char *network_name(Network *network, const char *prefix, const char *name);
// What is declared next belongs to this layer. Returns its name.
const char *network_start_layer(Network *network, size_t index);
// Returns the layer's place among those that keep this kind of state.
size_t network_add_state(Network *network, StateKind kind);
// The same for a layer that reads the state of the latest such layer.
size_t network_borrow_state(Network *network, StateKind kind);

void network_add_weight(Network *network, DeclaredWeight weight);
void network_add_embedding(Network *network, Matrix *table, const char *module, size_t rows,
                           size_t columns);
void network_add_linear(Network *network, Matrix *matrix, const char *module, size_t rows,
                        size_t columns, bool has_bias);
void network_add_router(Network *network, Matrix *matrix, const char *module, size_t rows,
                        size_t columns);
// A vector that is a tensor in its own right, not a module's weight.
void network_add_parameter(Network *network, float **vector, const char *name, size_t count);

typedef struct {
    float epsilon;
    bool centred; // Hugging Face computes rms(x) * (1 + weight).
} NormStyle;

void network_add_norm(Network *network, Norm *norm, const char *module, size_t width,
                      NormStyle style);
void network_add_unused(Network *network, const char *module);

// Room for at least `width` floats for each row of a step. Layers may each ask for the same buffer.
void network_add_buffer(Network *network, float **buffer, size_t width);
void network_add_carried_buffer(Network *network, float **buffer, size_t width);
