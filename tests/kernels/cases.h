// What the harness knows of each kernel: how to draw its arguments, and how to call it.
#pragma once

#include "backend/cpu/kernels.h"
#include "base/random.h"

#define TRIAL_MEMORY (4 * MIB)

// One call's arguments. All that they point to is in `memory`, with random bytes in between, so
// comparing two trials' memory checks the outputs, the inputs and the guards at once.
typedef struct {
    uint8_t *memory;
    size_t used;
    void *stage;     // Scratch, whose contents are each kernel's own affair,
    float *scores;   // as here
    uint8_t *levels; // and here.
    Random random;
    bool typical; // Sizes from a real model, for timing, instead of awkward ones.
    double work;  // Arithmetic operations, or numbers passed over.

    float *out;
    float *first;
    float *second;
    float factor;
    size_t count;
    size_t block;
    FloatProduct floats;
    AffineProduct affine;
    Matrix matrix;
    StoredRows stored;
    AttentionTile tile;
    DeltaStrip delta;
    QueryStrip queries;
} Trial;

typedef struct KernelCase KernelCase;

struct KernelCase {
    const char *name;
    void (*draw)(Trial *trial, const KernelCase *self);
    void (*call)(Trial *trial, const Kernels *kernels);
    WeightFormat format; // For the products and attention, when timed.
    size_t rows;         // The same.
    KvCoding coding;
};

extern const KernelCase KERNEL_CASES[];
extern const size_t KERNEL_CASE_COUNT;
