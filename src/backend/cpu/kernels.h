// The table of CPU kernels. portable/ defines each one's result, to the bit; the other folders
// compute the same faster. A kernel runs on one thread and knows nothing of models.
#pragma once

#include "backend/cpu/kv_layout.h"
#include "backend/cpu/product_kernels.h"
#include "backend/cpu/tower_kernels.h"
#include "backend/operations.h"
#include "base/error.h"

// The state of one query's online softmax.
typedef struct {
    float largest; // Score, in units of log2.
    float total;   // Of 2^(score - largest).
} Softmax;

typedef struct {
    uint32_t first;
    uint32_t end;
} SlotRange;

// One page of one KV head, met by several queries.
typedef struct {
    const uint8_t *head;
    const uint8_t *next_head; // Worth fetching meanwhile. After the last page, `head` again.
    KvFormat format;
    size_t count;
    const float *queries;     // [count][key width], scaled so that scores are in units of log2.
    const SlotRange *visible; // [count], none empty. Neither bound ever falls.
    Softmax *softmax;         // [count], updated.
    float *sums;              // [count][value width] of 2^(score - largest) * value, updated.
    float *scores;            // [count][KV_PAGE_TOKENS] of scratch.
    uint8_t *levels;          // [value width][KV_PAGE_TOKENS] of scratch, for four-bit codes.
} AttentionTile;

// Of a compressed head.
static inline const float *tile_scales(const AttentionTile *tile, KvHalf half) {
    return (const float *)(tile->head + kv_scales_offset(tile->format, half));
}

typedef struct {
    float decay;
    float strength;
} DeltaGates;

// 64 columns of one head's state S, and consecutive rows of one sequence. For each row in turn:
//   S *= decay;  S += key (strength (value - S'key))';  value = S'query
typedef struct {
    float *state; // [key size][STRIP]
    size_t key_size;
    size_t rows;
    size_t stride;        // Between rows of the next three.
    const float *queries; // [key size] each
    const float *keys;    // The same.
    float *values;        // [STRIP] each
    const DeltaGates *gates;
} DeltaStrip;

typedef struct {
    const char *name;

    // out = x / rms(x) * weight, which may be NULL.
    void (*normalize)(float *out, const float *x, const float *weight, size_t count, float epsilon);
    // `count` is a multiple of `block`.
    void (*quantize)(int8_t *codes, BlockScale *blocks, const float *x, size_t count, size_t block);
    // out = nonlinearity(gate) * x
    void (*activate)(float *out, const float *gate, const float *x, size_t count,
                     Nonlinearity nonlinearity);
    // x = cap * tanh(x / cap), for a multiple of STRIP numbers.
    void (*soft_cap)(float *x, size_t count, float cap);
    // out = x * factor
    void (*scale)(float *out, const float *x, float factor, size_t count);
    // out += x * factor, fused.
    void (*add_scaled)(float *out, const float *x, float factor, size_t count);
    // `turns` is [cosine, sine][pairs].
    void (*rotate)(float *head, const float *turns, size_t pairs);
    void (*narrow_to_f16)(uint16_t *out, const float *x, size_t count);
    // To the nearest float that BF16 could hold. Beyond 5e33 it gives NaN.
    void (*round_to_bf16)(float *out, const float *x, size_t count);

    // Writes one strip of the matrix from `rows`, which must hold all of that strip's rows.
    void (*pack_strip)(const Matrix *matrix, size_t strip, const StoredRows *rows);
    void (*multiply_float)(const FloatProduct *product, void *stage);
    void (*multiply_affine)(const AffineProduct *product, void *stage);
    void (*attend)(const AttentionTile *tile, void *stage);
    // out = silu(the sum over taps of inputs[tap] * weights[tap]). weights: [taps][count]
    void (*convolve)(float *out, const float *const *inputs, const float *weights, size_t taps,
                     size_t count);
    void (*advance_delta)(const DeltaStrip *strip);

    // out = x - mean(x)
    void (*centre)(float *out, const float *x, size_t count);
    // A NaN stays.
    void (*clamp)(float *out, const float *x, float low, float high, size_t count);
    void (*attend_strip)(const QueryStrip *strip, void *stage);

    // Probes of the machine's limits. The first returns the exclusive or of a multiple of 64 bytes,
    // as 32-bit words; the others do nothing but arithmetic, and return how many operations.
    uint32_t (*probe_read)(const void *memory, size_t size);
    double (*probe_integer)(size_t rounds);
    double (*probe_float)(size_t rounds);
    double (*probe_bf16)(size_t rounds);
} Kernels;

// A table of the functions in scope that have the members' names.
#define KERNEL_TABLE(table_name) KERNEL_TABLE_WITH(table_name, multiply_float, probe_float)
#define KERNEL_TABLE_WITH(table_name, float_product, bf16_probe)                                  \
    {                                                                                             \
        .name = (table_name), .normalize = normalize, .quantize = quantize, .activate = activate, \
        .soft_cap = soft_cap, .convolve = convolve, .advance_delta = advance_delta,               \
        .scale = scale, .add_scaled = add_scaled, .rotate = rotate,                               \
        .narrow_to_f16 = narrow_to_f16, .pack_strip = pack_strip,                                 \
        .multiply_float = (float_product), .multiply_affine = multiply_affine, .attend = attend,  \
        .centre = centre, .clamp = clamp, .round_to_bf16 = round_to_bf16,                         \
        .attend_strip = attend_strip, .probe_read = probe_read, .probe_integer = probe_integer,   \
        .probe_float = probe_float, .probe_bf16 = (bf16_probe),                                   \
    }

extern const Kernels KERNELS_PORTABLE;
extern const Kernels KERNELS_AVX2;
extern const Kernels KERNELS_AVX512;
extern const Kernels KERNELS_AVX512_VNNI;
extern const Kernels KERNELS_NEON_DOT;
extern const Kernels KERNELS_NEON_I8MM;
extern const Kernels KERNELS_AVX512_BF16;

// The named table, or for NULL or "auto" the best one. Refuses what the processor cannot run.
const Kernels *kernels_select(const char *name, Error *error);
