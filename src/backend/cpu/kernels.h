// The table of CPU kernels. portable/ defines each one's result, to the bit; the other folders
// compute the same faster. A kernel runs on one thread and knows nothing of models.
#pragma once

#include "backend/cpu/product_kernels.h"
#include "base/error.h"

// The state of one query's online softmax.
typedef struct {
    float largest; // Score, in units of log2.
    float total;   // Of 2^(score - largest).
} Softmax;

// One page of one KV head, met by several queries.
typedef struct {
    const uint8_t *head; // Its keys, then its values.
    KvFormat format;
    size_t count;
    const float *queries;    // [count][head size], scaled so that scores are in units of log2.
    const uint32_t *visible; // [count] slots that each sees: from 1 to a page's, never falling.
    Softmax *softmax;        // [count], updated.
    float *sums;             // [count][value width] of 2^(score - largest) * value, updated.
    float *scores;           // [count][KV_PAGE_TOKENS] of scratch.
} AttentionTile;

typedef struct {
    const char *name;

    // out = x / rms(x) * weight
    void (*normalize)(float *out, const float *x, const float *weight, size_t count, float epsilon);
    // `count` is a multiple of `block`.
    void (*quantize)(int8_t *codes, BlockScale *blocks, const float *x, size_t count, size_t block);
    // gate = silu(gate) * up, for a multiple of STRIP numbers.
    void (*swiglu)(float *gate, const float *up, size_t count);
    // out = x * factor
    void (*scale)(float *out, const float *x, float factor, size_t count);
    // out += x * factor, fused.
    void (*add_scaled)(float *out, const float *x, float factor, size_t count);
    // `turns` is [cosine, sine][pairs].
    void (*rotate)(float *head, const float *turns, size_t pairs);
    void (*narrow_to_f16)(uint16_t *out, const float *x, size_t count);

    // Writes one strip of the matrix from `rows`, which must hold all of that strip's rows.
    void (*pack_strip)(const Matrix *matrix, size_t strip, const StoredRows *rows);
    void (*multiply_float)(const FloatProduct *product, void *stage);
    void (*multiply_affine)(const AffineProduct *product, void *stage);
    void (*attend)(const AttentionTile *tile, void *stage);

    // Probes of the machine's limits. The first returns the exclusive or of a multiple of 64 bytes,
    // as 32-bit words; the others do nothing but arithmetic, and return how many operations.
    uint32_t (*probe_read)(const void *memory, size_t size);
    double (*probe_integer)(size_t rounds);
    double (*probe_float)(size_t rounds);
} Kernels;

// A table of the functions in scope that have the members' names.
#define KERNEL_TABLE(table_name)                                                                \
    {                                                                                           \
        .name = (table_name), .normalize = normalize, .quantize = quantize, .swiglu = swiglu,   \
        .scale = scale, .add_scaled = add_scaled, .rotate = rotate,                             \
        .narrow_to_f16 = narrow_to_f16, .pack_strip = pack_strip,                               \
        .multiply_float = multiply_float, .multiply_affine = multiply_affine, .attend = attend, \
        .probe_read = probe_read, .probe_integer = probe_integer, .probe_float = probe_float,   \
    }

extern const Kernels KERNELS_PORTABLE;
extern const Kernels KERNELS_AVX2;
extern const Kernels KERNELS_AVX512;
extern const Kernels KERNELS_AVX512_VNNI;

// The named table, or for NULL or "auto" the best one. Refuses what the processor cannot run.
const Kernels *kernels_select(const char *name, Error *error);
