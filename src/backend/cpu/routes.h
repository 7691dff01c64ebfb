// What the CPU's `route` operation leaves in its workspace.
#pragma once

#include "backend/backend.h"

// A choice is one row's use of one expert. Its number is row * chosen + rank.
typedef struct {
    uint32_t *experts; // [choices]
    float *weights;    // [choices]
    uint32_t *grouped; // [choices]: their numbers, by expert and then by row.
    uint32_t *starts;  // [experts + 1]: where each expert's are in `grouped`.
    uint32_t *needed;  // The experts that any row chose, ascending,
    uint32_t *uses;    // and by how many.
    uint32_t *needed_count;
} Routes;

// For a device that runs the experts in the CPU's place.
Routes cpu_routes(Backend *backend, const Experts *experts, size_t rows);

// The expert whose matrices lie in `block`.
static inline GatedMlp expert_mlp(const Experts *experts, void *block) {
    return (GatedMlp){expert_matrix(&experts->bank, block, EXPERT_GATE),
                      expert_matrix(&experts->bank, block, EXPERT_UP),
                      expert_matrix(&experts->bank, block, EXPERT_DOWN), experts->nonlinearity};
}
