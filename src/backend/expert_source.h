// How routed experts reach the operation that runs them, whether they are resident or on disk.
#pragma once

#include "backend/formats.h"

enum {
    EXPERT_GATE,
    EXPERT_UP,
    EXPERT_DOWN,
    EXPERT_MATRICES
};

// One layer's routed experts. Each is a gated MLP whose matrices lie one after another, in a block
// of device memory of its own.
typedef struct {
    Matrix matrices[EXPERT_MATRICES]; // The shape and format that they share. `data` is NULL.
    size_t offsets[EXPERT_MATRICES];  // Within a block.
    size_t block_size;                // A multiple of 64.
    size_t count;
    size_t index; // Among the network's banks.
    void *blocks; // [count], or NULL if the experts are streamed.
} ExpertBank;

static inline Matrix expert_matrix(const ExpertBank *bank, void *block, size_t which) {
    Matrix matrix = bank->matrices[which];
    matrix.data = (char *)block + bank->offsets[which];
    return matrix;
}

typedef struct {
    uint32_t expert;
    void *block;
} ReadyExpert;

// Supplies streamed experts. Both calls come from the thread that runs the step.
typedef struct ExpertSource ExpertSource;

struct ExpertSource {
    // Starts on the distinct experts that a step needs from one bank, and returns at once.
    // `uses[i]` is how many rows chose `experts[i]`. The arrays stay valid until `next` gives 0.
    void (*request)(ExpertSource *, const ExpertBank *bank, const uint32_t *experts,
                    const uint32_t *uses, size_t count);
    // Waits until some of them are ready, and hands out up to `most`, in any order. Their blocks
    // stay valid until the next call. Gives 0 when none is left, or after a failure, which the
    // source keeps for the end of the step.
    size_t (*next)(ExpertSource *, ReadyExpert *ready, size_t most);
};
