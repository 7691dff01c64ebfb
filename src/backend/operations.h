// The one table of coarse operations that models are written against.
// They cannot fail and return nothing. What they compute for a row does not depend on the other
// rows, their number, or the number of threads.
#pragma once

#include "backend/expert_source.h"
#include "backend/formats.h"
#include "backend/grid.h"
#include "backend/nonlinearity.h"

// What a sequence remembers. Each kind is a table of pages, shared by all the layers of that kind.
typedef enum {
    STATE_FULL,      // Keys and values of every token.
    STATE_WINDOW,    // The same, but pages that fall behind the window are gone.
    STATE_RECURRENT, // One page, whatever the length.
    STATE_KINDS,
} StateKind;

// One token of a step.
typedef struct {
    int32_t token;
    uint32_t sequence;     // Its number in this step. Rows of one sequence are adjacent.
    uint32_t position;     // For the rotary embedding.
    uint32_t slot;         // Its place in its sequence's cache.
    uint32_t last_visible; // The last slot that it attends to. Never falls within a sequence.
    KvCoding coding;       // Of its sequence's STATE_FULL.
    // A draft may be taken back, so a recurrent state saves its inputs instead of adding it. Drafts
    // are the last rows of their sequence, and never its first.
    bool is_draft;
    uint16_t replayed; // Drafts of the sequence's previous step that stood, and are added now.
    void *const *pages[STATE_KINDS];
    GridPlace grid;
    const float *embedding; // In host memory. Unless NULL, the model puts it in the token's place.
} Row;

// x / sqrt(mean(x^2) + epsilon) * weight. A zeroed Norm does nothing.
typedef struct {
    float *weight; // May be NULL for a head's norm.
    float epsilon;
} Norm;

// What goes into a product.
typedef struct {
    const float *values; // [rows][the matrices' columns]
    size_t rows;
    Norm norm;
} Input;

typedef struct {
    float *values;
    bool accumulate; // Add to what is there. It may then be the operation's input too.
} Destination;

#define PROJECTION_MAX_MATRICES 4

// Products of one input with several matrices.
typedef struct {
    Input input;
    size_t count;
    const Matrix *matrices[PROJECTION_MAX_MATRICES];
    float *outputs[PROJECTION_MAX_MATRICES]; // [rows][the matrix's rows]
    bool accumulate;                         // Add to the outputs.
    float soft_cap;                          // Unless 0, y becomes soft_cap * tanh(y / soft_cap).
    const float *gated;                      // Unless NULL, y becomes gelu(y) * gated.
    size_t gated_stride;
} Projection;

// down(nonlinearity(gate(x)) * up(x))
typedef struct {
    Matrix gate;
    Matrix up;
    Matrix down;
    Nonlinearity nonlinearity;
} GatedMlp;

// out = (out + sigmoid(gate) * term) * scalar * factor, a row at a time.
typedef struct {
    Input term;
    size_t width;
    Destination out;
    const float *gates;  // [rows], or NULL.
    const float *scalar; // [1], or NULL.
    float factor;
} RowSum;

// Rotary embedding: turns the pairs (i, i + pairs) of a head by position * frequencies[i].
typedef struct {
    const float *frequencies; // [pairs], in host memory.
    size_t pairs;
    float *turns; // [rows][cosine, sine][pairs], written by the `prepare_rotary` operation.
    GridPairs grid;
} Rotary;

// One layer's view of the KV cache, for the rows of a step.
typedef struct {
    const Row *rows;
    size_t row_count;
    const Rotary *rotary;
    StateKind kind;
    size_t window; // How many slots a row sees, up to its own. 0 means all.
    KvFormat format;
    size_t page_offset; // Where this layer starts in every page.
} KvAccess;

// Sequences of several codings may share a step. An operation on the cache leaves alone the rows of
// the other codings, and is called once for each.
static inline bool kv_takes_row(const KvAccess *cache, size_t row) {
    return cache->kind != STATE_FULL || cache->rows[row].coding == cache->format.coding;
}

// [rows][heads][head size], before the norm and any rotation.
typedef struct {
    const float *values;
    Norm norm; // Of each head.
} Heads;

typedef struct {
    Heads input;
    size_t heads; // A multiple of the cache's.
    float scale;  // Of the scores.
    bool gated;   // Each head is followed by as many gates, whose sigmoids multiply its result.
} Queries;

#define DELTA_MAX_TAPS 16

typedef struct {
    size_t key_heads;
    size_t value_heads; // A multiple of the key heads.
    size_t key_size;
    size_t value_size;
    size_t taps; // Of the convolution.
} DeltaShape;

// Queries, keys and values, in that order.
static inline size_t delta_channels(DeltaShape shape) {
    return 2 * shape.key_heads * shape.key_size + shape.value_heads * shape.value_size;
}

// Gated DeltaNet, between its input and output projections.
typedef struct {
    DeltaShape shape;
    float *convolution; // [taps][channels]. The last tap is on the current token.
    float *log_rates;   // [value heads]
    float *step_biases; // [value heads]
    Norm norm;          // Of each head's result.
} DeltaRule;

typedef struct {
    const Row *rows;
    size_t row_count;
    size_t page_offset;
    const float *mixed;     // [rows][channels]
    const float *gates;     // [rows][value heads][value size]
    const float *steps;     // [rows][value heads], which set the decay.
    const float *strengths; // [rows][value heads], before their sigmoid.
    size_t most_drafts;     // The layer's state is followed by room for so many.
} DeltaInputs;

#define MAX_CHOSEN_EXPERTS 64

// Routed experts. Each row takes the best few by score, weighted by a softmax.
typedef struct {
    ExpertBank bank;
    Nonlinearity nonlinearity;
    size_t chosen;
    float score_factor;
    bool renormalize;     // The softmax is over the chosen experts, not over all.
    float *expert_scales; // [experts] multiply the weights, or NULL.
} Experts;

// A row that goes from anywhere in the device's memory to anywhere else.
typedef struct {
    const float *from;
    float *to;
} RowMove;

// A vocabulary in clusters of equal size, of which a row keeps the best few.
typedef struct {
    float *tokens; // [count][size] ids, which a float holds exactly.
    size_t count;
    size_t size;
    size_t chosen;
} Clusters;

typedef struct Backend Backend;
typedef struct Picking Picking;
typedef struct RowMap RowMap;
typedef struct RowMix RowMix;
typedef struct TwoWayAttention TwoWayAttention;
typedef struct TwoWayInputs TwoWayInputs;
typedef struct Unfolding Unfolding;
typedef struct GatedConvolution GatedConvolution;
typedef struct LocalAttention LocalAttention;

typedef struct {
    // out[row] = table[rows[row].token] * factor
    void (*embed)(Backend *, const Matrix *table, const Row *rows, size_t count, float factor,
                  float *out);
    void (*prepare_rotary)(Backend *, const Rotary *rotary, const Row *rows, size_t count);
    void (*project)(Backend *, const Projection *projection);
    void (*run_mlp)(Backend *, const GatedMlp *mlp, const Input *input, Destination out);
    void (*sum_rows)(Backend *, const RowSum *sum);
    // Rotates the keys, and writes them and the values to the rows' slots.
    void (*store_kv)(Backend *, const KvAccess *cache, Heads keys, Heads values);
    // Reads keys and values only from the cache. out: [rows][heads][head size]
    void (*attend)(Backend *, const KvAccess *cache, const Queries *queries, float *out);
    // Advances each sequence's state over its rows, up to its drafts. `out` is like the gates.
    void (*run_delta_rule)(Backend *, const DeltaRule *rule, const DeltaInputs *inputs, float *out);
    // Chooses from `scores`, [rows][experts], for the next `run_experts`. `source` is NULL for
    // resident experts; otherwise their reading starts now, and overlaps whatever comes between.
    void (*route)(Backend *, const Experts *experts, ExpertSource *source, const float *scores,
                  size_t rows);
    // Sums each row's experts in the order of their scores, whenever they arrive. No operation
    // since `route` may have changed the input.
    void (*run_experts)(Backend *, const Experts *experts, ExpertSource *source, const Input *input,
                        Destination out);
    // values[i] = values[kept[i]], for ascending `kept`.
    void (*keep_rows)(Backend *, float *values, size_t width, const uint32_t *kept, size_t count);
    // *to = norm(*from). No move writes what another reads. The list is in host memory, and must
    // not change before the step ends.
    void (*move_rows)(Backend *, const RowMove *moves, size_t count, size_t width, Norm norm);
    // Logits become -inf outside the clusters that `scores`, [rows][clusters], chooses.
    void (*mask_clusters)(Backend *, const Clusters *clusters, const float *scores, size_t rows,
                          float *logits);
    // Chooses tokens from logits, as picking.h describes, and ends a step's operations. NULL if the
    // device is the host, whose sampler reads the rows where they lie.
    void (*pick)(Backend *, const Picking *picking);

    // For towers, as tower_operations.h describes.
    void (*map_rows)(Backend *, const RowMap *map);
    void (*mix_rows)(Backend *, const RowMix *mix);
    // Norms the heads, rotates queries and keys, and keeps them all.
    void (*store_two_way)(Backend *, const TwoWayAttention *attention, const TwoWayInputs *inputs);
    // For a run of queries, once every row is stored. out: [count][heads][head size]
    void (*attend_two_way)(Backend *, const TwoWayAttention *attention, size_t first, size_t count,
                           float *out);
    void (*unfold)(Backend *, const Unfolding *unfolding);
    void (*convolve_gated)(Backend *, const GatedConvolution *convolution);
    void (*attend_locally)(Backend *, const LocalAttention *attention);
} Operations;
